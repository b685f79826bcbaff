//! A seeded day at a small bank, as Debezium would send it.

use anyhow::Result;
use apache_avro::Schema;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use fastrand::Rng;
use sluicebox_kafka::Outgoing;

use crate::registry::{SCHEMAS, SOURCE, SOURCE_NAME};

pub const ACCOUNTS: &str = "core.public.accounts";
pub const BRANCHES: &str = "core.public.branches";

const CITIES: [&str; 3] = ["Boston", "Dublin", "Lisbon"];
const SYLLABLES: [&str; 8] = ["ka", "lo", "mi", "ren", "sa", "tor", "vi", "bel"];
const SNAPSHOT_ROWS: i64 = 1000;
const CHANGES: i64 = 4000;
const START_MS: i64 = 1_798_761_600_000;

#[derive(Clone)]
pub struct Account {
    pub id: i64,
    pub branch: i32,
    pub holder: String,
    pub ssn: String,
    pub currency: &'static str,
    pub cents: i64,
    opened_on: i32,
}

impl Account {
    fn open(id: i64, rng: &mut Rng) -> Self {
        let mut word = |syllables| (0..syllables).map(|_| SYLLABLES[rng.usize(..SYLLABLES.len())]).collect::<String>();
        Self {
            id,
            holder: format!("{} {}", word(3), word(4)),
            branch: rng.i32(0..CITIES.len() as i32),
            // No real number starts with 9.
            ssn: format!("9{:02}-{:02}-{:04}", rng.u8(..100), rng.u8(..100), rng.u16(..10_000)),
            currency: if rng.bool() { "USD" } else { "EUR" },
            cents: rng.i64(0..2_000_000),
            opened_on: rng.i32(15_000..20_800),
        }
    }

    fn to_avro(&self) -> Value {
        record([
            ("account_id", self.id.into()),
            ("branch_id", self.branch.into()),
            ("holder_name", self.holder.as_str().into()),
            ("ssn", self.ssn.as_str().into()),
            ("email", Some(format!("{}@example.com", self.holder.replace(' ', "."))).into()),
            ("currency", self.currency.into()),
            ("balance", Value::Bytes(self.cents.to_be_bytes().to_vec())),
            ("opened_on", self.opened_on.into()),
        ])
    }
}

pub struct Traffic {
    pub branches: Vec<Outgoing>,
    pub changes: Vec<Outgoing>,
    /// The accounts that the good records leave behind.
    pub accounts: Vec<Account>,
}

impl Traffic {
    pub fn seeded() -> Result<Self> {
        let schemas =
            SCHEMAS.iter().map(|text| Schema::parse_str(&text.replace(&format!("\"{SOURCE_NAME}\""), SOURCE)));
        let mut connector = Connector { schemas: schemas.collect::<Result<_, _>>()?, step: 0 };
        let mut traffic = Self { branches: Vec::new(), changes: Vec::new(), accounts: Vec::new() };
        for (id, city) in (0_i32..).zip(CITIES) {
            let row = record([("branch_id", id.into()), ("city", city.into())]);
            traffic.branches.push(connector.event("branches", "r", record([("branch_id", id.into())]), row)?);
        }
        let (mut rng, accounts) = (Rng::with_seed(2027), &mut traffic.accounts);
        for step in 0..SNAPSHOT_ROWS + CHANGES {
            let (dice, at) = (rng.u8(..10), rng.usize(..accounts.len().max(1)));
            if step % 1000 == 999 {
                traffic.changes.push(connector.bad_record(Account::open(step + 1, &mut rng), step / 1000)?);
            } else if step < SNAPSHOT_ROWS || dice < 2 {
                let account = Account::open(step + 1, &mut rng);
                traffic.changes.push(connector.account(if step < SNAPSHOT_ROWS { "r" } else { "c" }, &account)?);
                accounts.push(account);
            } else if dice < 3 {
                let delete = connector.account("d", &accounts.swap_remove(at))?;
                let tombstone = Outgoing { key: delete.key.clone(), value: None, headers: Vec::new() };
                traffic.changes.extend([delete, tombstone]);
            } else {
                accounts[at].cents += rng.i64(-50_000..50_000);
                traffic.changes.push(connector.account("u", &accounts[at])?);
            }
        }
        Ok(traffic)
    }
}

struct Connector {
    schemas: Vec<Schema>,
    step: i64,
}

impl Connector {
    fn account(&mut self, op: &str, account: &Account) -> Result<Outgoing> {
        self.event("accounts", op, record([("account_id", account.id.into())]), account.to_avro())
    }

    fn bad_record(&mut self, account: Account, kind: i64) -> Result<Outgoing> {
        let mut message = match kind {
            0 | 1 => self.account("c", &Account { currency: "XXX", ..account })?,
            2 => self.account("c", &Account { cents: i64::MAX, ..account })?,
            _ => self.account("c", &account)?,
        };
        match (kind, &mut message.value) {
            (3, Some(value)) => value.truncate(40),
            (4, Some(value)) => value[4] = 99,
            _ => {}
        }
        Ok(message)
    }

    fn event(&mut self, table: &str, op: &str, key: Value, row: Value) -> Result<Outgoing> {
        self.step += 1;
        let now_ms = START_MS + 250 * self.step;
        let source = record([
            ("connector", "postgresql".into()),
            ("name", "core".into()),
            ("ts_ms", now_ms.into()),
            ("db", "bank".into()),
            ("schema", "public".into()),
            ("table", table.into()),
            ("lsn", Some(22_000_000 + 160 * self.step).into()),
        ]);
        let (before, after) = if op == "d" { (Some(row), None) } else { (None, Some(row)) };
        let envelope = record([
            ("before", before.into()),
            ("after", after.into()),
            ("source", source),
            ("op", op.into()),
            ("ts_ms", Some(now_ms).into()),
        ]);
        let key_id = if table == "accounts" { 0 } else { 2 };
        Ok(Outgoing {
            key: Some(self.frame(key_id, key)?),
            value: Some(self.frame(key_id + 1, envelope)?),
            headers: Vec::new(),
        })
    }

    fn frame(&self, id: u8, value: Value) -> Result<Vec<u8>> {
        let body = GenericDatumWriter::builder(&self.schemas[usize::from(id)]).build()?.write_value_to_vec(value)?;
        Ok([&[0, 0, 0, 0, id][..], &body].concat())
    }
}

fn record<const N: usize>(fields: [(&str, Value); N]) -> Value {
    Value::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}
