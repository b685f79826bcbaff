//! Decides whether a table's changes may be stored, and under which definition. No I/O happens here.
//!
//! An error is the reason for a hold, and gives the remedy.

use std::collections::HashSet;

use arrow::datatypes::DataType;
use sluicebox_change::{Changes, Fault, audit, type_name};
use sluicebox_config::{Config, Mask, MaskRule, Table, lake_name, nearest};
use sluicebox_lake::delta::{arrow_type, delta_type};
use sluicebox_lake::journal::{Column, Definition, State};
use sluicebox_privacy::{looks_personal, masked_type};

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
    /// Table names that other sources, or other tables of this batch, have.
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

        let known = definition.columns.len();
        let mut undecided = Vec::new();
        for run in runs {
            check_names(run)?;
            for (name, values) in &run.columns {
                let at = definition.columns.iter().position(|column| column.name == *name);
                let rule = table.mask.rule_for(name);
                // A `plaintext` glob speaks for the columns that the table had when it was first stored.
                let is_decided = |rule: &MaskRule| {
                    !rule.by_glob || rule.mask != Mask::Plaintext || known == 0 || at.is_some_and(|at| at < known)
                };
                if !rule.as_ref().is_some_and(is_decided)
                    && *values.data_type() != DataType::Boolean
                    && looks_personal(name)
                {
                    undecided.extend((!undecided.contains(&name)).then_some(name));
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
                merge_column(&mut definition.columns[at], values.data_type(), mask)?;
            }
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
        settle_key(&mut definition, table, runs)?;
        let mut faults = runs.iter().flat_map(|run| &run.faults);
        faults
            .find_map(|(_, fault)| if let Fault::Hold(reason) = fault { Some(reason.clone()) } else { None })
            .map_or(Ok(definition), Err)
    }

    fn name(&self, declared: Option<&String>, stored: Option<&Definition>) -> Result<String, String> {
        let name = declared.cloned().unwrap_or_else(|| lake_name(self.origin));
        let entry = |name: &str| format!("`{name}: {{ source: {}, from: {} }}`", self.source, self.quoted_origin());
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
        if is_taken || name.len() > 200 {
            return Err(format!(
                "the name {name} is too long, or another table has it. Under `tables`, add {}",
                entry("NEW_NAME")
            ));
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
                    self.quoted_origin(),
                    entry(&name)
                ));
            }
        }
        Ok(name)
    }

    fn quoted_origin(&self) -> String {
        let is_plain = self.origin.chars().all(|c| c.is_alphanumeric() || "._".contains(c));
        if is_plain { self.origin.to_owned() } else { format!("{:?}", self.origin) }
    }

    fn ask_for_masks(&self, name: &str, is_declared: bool, columns: &[&String]) -> String {
        let join = |show: fn(&str) -> String| columns.iter().map(|column| show(column)).collect::<Vec<_>>().join(", ");
        let masks = format!("mask: {{ {} }}", join(|column| format!("{column}: token")));
        let line = match is_declared {
            true => format!("Add to tables.{name}: `{masks}`"),
            false => format!(
                "Add under `tables`: `{name}: {{ source: {}, from: {}, {masks} }}`",
                self.source,
                self.quoted_origin()
            ),
        };
        let looks = if columns.len() == 1 { "looks personal and has" } else { "look personal and have" };
        format!(
            "{} {looks} no mask. {line} (or `encrypt`, or `plaintext` to store in the clear)",
            join(|column| format!("`{column}`"))
        )
    }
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
