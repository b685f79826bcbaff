//! The layers, and the names of their tables.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Layer {
    Bronze,
    Silver,
    Gold,
    Ops,
}

impl Layer {
    pub const ALL: [Self; 4] = [Self::Bronze, Self::Silver, Self::Gold, Self::Ops];

    pub fn name(self) -> &'static str {
        ["bronze", "silver", "gold", "ops"][self as usize]
    }

    pub fn table(self, name: &str) -> TableName {
        TableName { layer: self, name: name.into() }
    }
}

/// Shown, and stored, as `layer.name`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TableName {
    pub layer: Layer,
    pub name: Arc<str>,
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.layer.name(), self.name)
    }
}

impl FromStr for TableName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (layer, name) = text.split_once('.').unwrap_or_default();
        let layer = Layer::ALL.into_iter().find(|known| known.name() == layer);
        let layer = layer.filter(|_| !name.is_empty() && sluicebox_config::lake_name(name) == name);
        layer
            .map(|layer| layer.table(name))
            .ok_or_else(|| format!("`{text}` is not a table. Write it like silver.accounts"))
    }
}

impl TryFrom<String> for TableName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<TableName> for String {
    fn from(name: TableName) -> Self {
        name.to_string()
    }
}
