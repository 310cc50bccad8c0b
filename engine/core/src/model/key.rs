//! A stage's key, and the ingredients that it is a hash of.
//!
//! The one list feeds the hash, `engine show` and the reason for a rebuild, so none can leave out
//! what another counts. The encoding is stored and shared, and is pinned by a test.

use std::collections::BTreeMap;
use std::fmt;

use bincode::{Decode, Encode};
use engine_store::Digest;

/// Names a piece of work by all that it can see. An output is named by a [`Digest`] instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Key(pub Digest);

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum Kind {
    /// The script, the name, a fetch's hash and the like.
    Setting,
    Variable,
    /// Named by where the stage sees it. The value is its digest.
    Tree,
    /// Named by its rank. The value is the digest of its files.
    Toolchain,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Setting => "setting",
            Self::Variable => "variable",
            Self::Tree => "tree",
            Self::Toolchain => "toolchain",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Ingredients(pub BTreeMap<(Kind, String), String>);

impl Ingredients {
    /// A name that is added again keeps both values, in order.
    pub fn add(&mut self, kind: Kind, name: impl Into<String>, value: impl ToString) {
        let name = name.into();
        let mut entry = (kind, name.clone());
        let mut count = 1;
        while self.0.contains_key(&entry) {
            count += 1;
            entry.1 = format!("{name} #{count}");
        }
        self.0.insert(entry, value.to_string());
    }

    pub fn iter(&self) -> impl Iterator<Item = (Kind, &str, &str)> {
        self.0.iter().map(|((kind, name), value)| (*kind, name.as_str(), value.as_str()))
    }

    pub fn only(&self, kind: Kind) -> Self {
        Self(
            self.0
                .iter()
                .filter(|(it, _)| it.0 == kind)
                .map(|(it, value)| (it.clone(), value.clone()))
                .collect(),
        )
    }

    /// The hash of each ingredient's kind, name and value, in the order of kinds and then of names.
    pub fn key(&self) -> Key {
        Key(Digest::of_fields(
            "engine key 1",
            self.iter().flat_map(|(kind, name, value)| [kind.name(), name, value]),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_encoding_is_pinned() {
        let mut ingredients = Ingredients::default();
        ingredients.add(Kind::Toolchain, "1", "cd");
        ingredients.add(Kind::Tree, "/build", "ab");
        ingredients.add(Kind::Variable, "A", "é");
        ingredients.add(Kind::Setting, "name", "n");
        let fields = [
            "engine key 1",
            "setting",
            "name",
            "n",
            "variable",
            "A",
            "é",
            "tree",
            "/build",
            "ab",
            "toolchain",
            "1",
            "cd",
        ];
        let bytes =
            fields.map(|field| [&(field.len() as u64).to_le_bytes(), field.as_bytes()].concat()).concat();
        assert_eq!(ingredients.key().0, Digest::of(&bytes));
        assert_eq!(
            ingredients.key().to_string(),
            "2571d9a924d8dc044cc6cc4b812fc1799914be7ecd291558bd11a9749861322e"
        );
    }
}
