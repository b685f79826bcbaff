//! Decides whether a table's changes may be stored, and under which definition. No I/O happens here.
//!
//! An error is the reason for a hold, and gives the remedy.

use std::collections::{BTreeSet, HashSet};

use arrow::datatypes::DataType;
use sluicebox_change::{Changes, Fault, audit, type_name};
use sluicebox_config::{Config, Mask, MaskRule, Table, lake_name, nearest};
use sluicebox_lake::delta::{DeltaType, arrow_type, delta_type};
use sluicebox_lake::journal::{Column, Definition, Origin, State};
use sluicebox_privacy::{looks_personal, masked_type};

/// It has to fit in a folder's name.
const LONGEST_NAME: usize = 200;

/// The entry of `tables` for a source's table.
pub fn declared<'c>(config: &'c Config, source: &'c str, origin: &str) -> Option<(&'c String, &'c Table)> {
    let loosely = |(name, table): &(&String, &Table)| match &table.from {
        Some(from) => from.eq_ignore_ascii_case(origin),
        None => **name == lake_name(origin),
    };
    let exactly = config.tables_of(source).find(|(_, table)| table.from.as_deref() == Some(origin));
    exactly.or_else(|| config.tables_of(source).find(loosely))
}

pub struct Admission<'a> {
    pub config: &'a Config,
    pub source: &'a str,
    pub state: &'a State,
    /// Table names that other tables of this batch have.
    pub taken: &'a HashSet<String>,
    pub origin: &'a str,
}

impl Admission<'_> {
    pub fn admit(&self, runs: &[&Changes]) -> Result<Definition, String> {
        let (default, declared) = (Table::default(), declared(self.config, self.source, self.origin));
        let table = declared.map_or(&default, |(_, table)| table);
        let stored = self.state.origins.get(self.origin).and_then(|origin| origin.definition.as_ref());
        let name = self.name(declared.map(|(name, _)| name), stored)?;
        let mut definition = stored.cloned().unwrap_or(Definition { name, system: None, key: vec![], columns: vec![] });
        definition.system = definition.system.or_else(|| runs.iter().find_map(|run| run.system.clone()));

        runs.iter().try_for_each(|run| check_names(run))?;
        let known = definition.columns.len();
        let origin = self.state.origins.get(self.origin).cloned().unwrap_or_default();
        let sent = runs.iter().flat_map(|run| &run.columns).map(|(name, values)| (name, values.data_type()));
        let unsent = origin
            .seen
            .iter()
            .filter(|name| !runs.iter().any(|run| has(run, name)))
            .map(|name| (name, &DataType::Null));
        let mut undecided = Vec::new();
        for (name, data_type) in sent.chain(unsent) {
            let (at, rule) =
                (definition.columns.iter().position(|column| column.name == *name), table.mask.rule_for(name));
            let is_settled = rule.as_ref().is_some_and(MaskRule::is_deliberate);
            // A `plaintext` glob speaks for the columns that the table had when it was first stored.
            let is_covered = rule.is_some() && (known == 0 || at.is_some_and(|at| at < known));
            let stored_type = at.and_then(|at| definition.columns[at].source_type.as_ref());
            let is_flag = *data_type == DataType::Boolean || stored_type == Some(&DeltaType::BOOLEAN);
            if !is_settled && origin.hidden.contains(name) {
                return Err(format!(
                    "another config masks `{name}`. Give it that mask here too, or write `{name}: plaintext`"
                ));
            }
            if !is_settled && !is_covered && !is_flag && looks_personal(name) && !undecided.contains(&name) {
                undecided.push(name);
            }
            let mask = rule.map_or(Mask::Plaintext, |rule| rule.mask);
            let at = at.unwrap_or_else(|| {
                definition.columns.push(Column {
                    name: name.clone(),
                    source_type: None,
                    stored_type: None,
                    mask: mask.clone(),
                });
                definition.columns.len() - 1
            });
            merge_column(&mut definition.columns[at], data_type, mask)?;
        }
        if !undecided.is_empty() {
            return Err(self.ask_for_masks(&definition.name, declared.is_some(), &undecided));
        }
        if runs.iter().any(|run| run.whole_rows) {
            let names = || definition.columns.iter().map(|column| column.name.as_str());
            if let Some(stray) = table.mask.exact_names().find(|masked| !names().any(|name| name == *masked)) {
                let remedy = nearest(stray, names())
                    .map_or("Mend or remove it".into(), |name| format!("Did you mean `{name}`?"));
                return Err(format!(
                    "tables.{}.mask names `{stray}`, which is not a column. {remedy}",
                    definition.name
                ));
            }
        }
        check_renames(&definition, stored, table, runs)?;
        settle_key(&mut definition, table, runs)?;
        let mut faults = runs.iter().flat_map(|run| &run.faults);
        faults
            .find_map(|(_, fault)| if let Fault::Hold(reason) = fault { Some(reason.clone()) } else { None })
            .map_or(Ok(definition), Err)
    }

    fn name(&self, declared: Option<&String>, stored: Option<&Definition>) -> Result<String, String> {
        let name = declared.cloned().unwrap_or_else(|| lake_name(self.origin));
        let entry = |name: &str| format!("`{name}: {{ source: {}, from: {} }}`", self.source, quoted(self.origin));
        if let Some(stored) = stored {
            let remedy = format!(
                "it is stored as {0}, and cannot be renamed. Under `tables`, write {1}",
                stored.name,
                entry(&stored.name)
            );
            return if stored.name == name { Ok(name) } else { Err(remedy) };
        }
        let is_taken = self.taken.contains(&name)
            || self.state.definitions().any(|(_, definition)| definition.name == name)
            || (declared.is_none() && self.config.tables.contains_key(&name));
        if is_taken || name.len() > LONGEST_NAME {
            return Err(name_is_taken(&name, self.source, self.origin));
        }
        // A slip in `from` must not let a table be discovered and stored without its masks.
        let is_seen = |from: &str| self.state.definitions().any(|(origin, _)| lake_name(origin) == lake_name(from));
        for (other, table) in
            self.config.tables_of(self.source).filter(|(_, it)| declared.is_none() && it.mask.hides_anything())
        {
            let from = table.from.as_ref().unwrap_or(other);
            let bare = |name: &str| lake_name(name.split_once('.').map_or(name, |(_, table)| table));
            let is_near = bare(from) == bare(self.origin) || nearest(&lake_name(from), [name.as_str()]).is_some();
            if is_near && !is_seen(from) && !self.taken.contains(other) {
                return Err(format!(
                    "tables.{other} has masks and matches no table. If it means this one, give it `from: {}`; if not, add {}",
                    quoted(self.origin),
                    entry(&name)
                ));
            }
        }
        Ok(name)
    }

    fn ask_for_masks(&self, name: &str, is_declared: bool, columns: &[&String]) -> String {
        let join = |show: fn(&str) -> String| columns.iter().map(|column| show(column)).collect::<Vec<_>>().join(", ");
        let masks = format!("mask: {{ {} }}", join(|column| format!("{column}: token")));
        let line = match is_declared {
            true => format!("Add to tables.{name}: `{masks}`"),
            false => format!(
                "Add under `tables`: `{name}: {{ source: {}, from: {}, {masks} }}`",
                self.source,
                quoted(self.origin)
            ),
        };
        let looks = if columns.len() == 1 { "looks personal and has" } else { "look personal and have" };
        format!(
            "{} {looks} no mask. {line} (or `encrypt`, or `plaintext` to store in the clear)",
            join(|column| format!("`{column}`"))
        )
    }
}

fn quoted(origin: &str) -> String {
    if origin.chars().all(|c| c.is_alphanumeric() || "._".contains(c)) {
        origin.to_owned()
    } else {
        format!("{origin:?}")
    }
}

pub fn name_is_taken(name: &str, source: &str, origin: &str) -> String {
    let entry = format!("NEW_NAME: {{ source: {source}, from: {} }}", quoted(origin));
    format!("the name {name} is too long, or another table has it. Under `tables`, add `{entry}`")
}

fn has(run: &Changes, column: &str) -> bool {
    run.columns.iter().any(|(name, _)| name == column)
}

/// A masked column that goes while another comes may be the same column under a new name.
fn check_renames(
    definition: &Definition,
    stored: Option<&Definition>,
    table: &Table,
    runs: &[&Changes],
) -> Result<(), String> {
    let is_stored =
        |name: &str| stored.is_some_and(|it| it.columns.iter().any(|it| it.name == name && it.stored_type.is_some()));
    let masked =
        definition.columns.iter().filter(|column| column.mask != Mask::Plaintext && column.stored_type.is_some());
    for gone in masked.map(|column| &column.name) {
        let without = runs.iter().filter(|run| run.whole_rows && !has(run, gone));
        let mut new = without.flat_map(|run| &run.columns).map(|(name, _)| name).filter(|name| {
            !is_stored(name)
                && !table.mask.rule_for(name).as_ref().is_some_and(MaskRule::is_deliberate)
                && !runs.iter().any(|run| has(run, gone) && has(run, name))
        });
        if let Some(name) = new.next() {
            return Err(format!(
                "the masked column `{gone}` has gone and `{name}` has come, which may be a rename. \
                 Add `{name}: token` to tables.{}.mask (or `encrypt`, or `plaintext` if it is another column)",
                definition.name
            ));
        }
    }
    Ok(())
}

/// The source's table as it is after these changes were admitted, or held for a reason.
pub fn origin_after(
    before: &Origin,
    verdict: &Result<Definition, String>,
    table: Option<&Table>,
    columns: &BTreeSet<String>,
) -> Origin {
    let mut after = Origin { hold: verdict.clone().err(), ..before.clone() };
    match verdict {
        Ok(definition) => after.definition = Some(definition.clone()),
        Err(_) => {
            after.seen.extend(columns.iter().cloned());
            let names =
                columns.iter().map(String::as_str).chain(table.iter().flat_map(|table| table.mask.exact_names()));
            let is_hidden = |name: &&str| {
                table.and_then(|table| table.mask.rule_for(name)).is_some_and(|rule| rule.mask != Mask::Plaintext)
            };
            after.hidden.extend(names.filter(is_hidden).map(str::to_owned));
        }
    }
    after
}

fn check_names(run: &Changes) -> Result<(), String> {
    let mut seen = HashSet::new();
    match run.columns.iter().find(|(name, _)| name.is_empty() || audit::is_audit(name) || !seen.insert(name)) {
        Some((name, _)) => Err(format!(
            "column `{name}` has the name of an audit column, or of another column once in lower case. Rename it at the source"
        )),
        None => Ok(()),
    }
}

fn merge_column(column: &mut Column, source_type: &DataType, mask: Mask) -> Result<(), String> {
    let name = &column.name;
    if column.stored_type.is_some() && column.mask != mask {
        let (old, new) = (&column.mask, &mask);
        return Err(format!(
            "`{name}` is stored as {old}, and {new} would mix two forms in one column. Restore `{name}: {old}`"
        ));
    }
    let stored_type = if mask == Mask::Plaintext { source_type.clone() } else { masked_type(source_type) };
    let unstorable = |_| format!("Delta has no type for `{name}`. Leave it out with Debezium's column.exclude.list");
    match column.stored_type.as_ref().map(arrow_type).transpose().map_err(unstorable)? {
        _ if *source_type == DataType::Null => {}
        None => {
            column.source_type = Some(delta_type(source_type).map_err(unstorable)?);
            column.stored_type = Some(delta_type(&stored_type).map_err(unstorable)?);
        }
        Some(old) if old != stored_type => {
            let (old, new) = (type_name(&old), type_name(&stored_type));
            return Err(format!(
                "`{name}` was {old} and is now {new}. Add `columns: {{ {name}: \"{old}\" }}` to convert the values that fit"
            ));
        }
        Some(_) => {}
    }
    column.mask = mask;
    Ok(())
}

fn settle_key(definition: &mut Definition, table: &Table, runs: &[&Changes]) -> Result<(), String> {
    let keys = runs.iter().map(|run| if table.key.is_empty() { &run.message_key } else { &table.key });
    for key in keys.filter(|key| !key.is_empty()) {
        if definition.key.is_empty() {
            definition.key.clone_from(key);
        } else if key.iter().collect::<HashSet<_>>() != definition.key.iter().collect() {
            let (old, new) = (definition.key.join(", "), key.join(", "));
            return Err(format!(
                "its key was [{old}] and is now [{new}]. If the old one is still unique, add `key: [{old}]`"
            ));
        }
    }
    for run in runs.iter().filter(|run| run.whole_rows) {
        if definition.key.is_empty() {
            return Err(format!(
                "its messages have no key that can be read. Add `key: [COLUMN]` to tables.{}",
                definition.name
            ));
        }
        if let Some(missing) = definition.key.iter().find(|key| !run.columns.iter().any(|(name, _)| name == *key)) {
            return Err(format!(
                "its key names `{missing}`, which is not a column. Set `key` in tables.{}",
                definition.name
            ));
        }
    }
    match definition.columns.iter().find(|column| column.mask == Mask::Encrypt && definition.key.contains(&column.name))
    {
        Some(Column { name, .. }) => {
            Err(format!("`{name}` is a key, so it cannot be encrypted. Write `{name}: token`"))
        }
        None => Ok(()),
    }
}
