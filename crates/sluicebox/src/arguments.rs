//! Commands and flags. Doc comments here are the help text.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};

const AFTER_HELP: &str = "\
Start with `sluicebox demo`, which needs no service. Logs go to stderr; RUST_LOG sets their level.

Exit codes:
  0  done
  1  the run failed
  2  the config or the command line is wrong
  3  a table is held, a topic is stopped or a gold model fails
  4  the audit found records missing or doubled";

/// Keeps masked bronze, silver and gold Delta tables current from Kafka change events, exactly once.
#[derive(Parser)]
#[command(name = "sluicebox", version, after_help = AFTER_HELP)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,

    /// The pipeline's YAML file
    #[arg(long, short, global = true, value_name = "FILE", env = "SLUICEBOX_CONFIG", default_value = "sluicebox.yaml")]
    pub config: PathBuf,

    /// Give up after this long without progress. Plain `run` waits for ever
    #[arg(long, global = true, value_name = "TIME", default_value = "2m", value_parser = humantime::parse_duration)]
    pub timeout: Duration,
}

#[derive(Subcommand)]
pub enum Command {
    /// Play seeded bank traffic through a worker, with no service, and keep the lake
    Demo {
        /// Where to leave the config, the key and the lake
        #[arg(long, default_value = "sluicebox-demo")]
        folder: PathBuf,
    },
    /// Write a commented starter config
    Init,
    /// Manage the keys that masks use
    #[command(subcommand)]
    Keys(Keys),
    /// Check the config, and try Kafka, the registry, the keys and the lake
    Validate {
        /// Check only the file, with no service or key
        #[arg(long)]
        offline: bool,
    },
    /// Read Kafka and keep the tables current. SIGTERM commits what has been read, and stops
    #[command(after_help = "Example:\n  sluicebox run --until-caught-up --config corebank.yaml")]
    Run {
        /// Stop once every layer holds all that the topics held at the start
        #[arg(long)]
        until_caught_up: bool,
    },
    /// Run SQL over the bronze, silver, gold and ops tables
    #[command(after_help = "Example:\n  sluicebox query \"SELECT count(*) FROM silver.accounts\" --format csv")]
    Query {
        sql: String,
        #[arg(long, value_enum, default_value_t = Format::Table)]
        format: Format,
    },
    /// Prove that every Kafka record is accounted for once
    Audit,
    /// Print the config's JSON Schema, for editors
    Schema,
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(sluicebox completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum Keys {
    /// Make the key file and the data keys. Harmless to repeat
    Init,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    /// One object a line
    Json,
}
