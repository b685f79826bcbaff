//! The command line. The logic is in the other crates.

mod arguments;
mod commands;
mod demo;
mod evidence;
mod exit;
mod print;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    sluicebox_pipeline::tune_allocator();
    let arguments = arguments::Arguments::parse();
    terminal::start_logging();
    // Silver's steps fold on these threads, four at most, and must not keep timers and sockets waiting.
    let threads = std::thread::available_parallelism().map_or(1, usize::from) + 4;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let outcome = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(commands::execute(arguments));
        // A call that waits for a dead broker must not keep the process.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| exit::report(&error)).into()
}
