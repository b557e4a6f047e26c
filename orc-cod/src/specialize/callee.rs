//! Ways to say which calls are meant.

use orc_core::Name;

/// The functions whose calls [`replace_calls`](crate::Specialization::replace_calls) replaces.
///
/// A function that is local to its module goes by the name that it has there.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Callee<'a> {
    /// The one with this very symbol. A `&str` converts to it.
    Exact(&'a str),
    /// Those with this name in C++ or Rust. `db::hash(char const*, int)` is one overload, and
    /// `db::hash` is all of them.
    Demangled(&'a str),
    /// Those that the predicate picks. A [`Name`] displays demangled.
    Matching(&'a dyn Fn(&Name) -> bool),
}

impl Callee<'_> {
    pub(super) fn matches(self, name: &Name) -> bool {
        match self {
            Self::Exact(symbol) => name.as_bytes() == symbol.as_bytes(),
            Self::Demangled(wanted) => {
                let full = name.to_string();
                let head = without_parameters(&full);
                // The name of a C++ template's instance starts with the type of its result.
                let follows_result = head.ends_with('>')
                    && head.strip_suffix(wanted).is_some_and(|result| result.ends_with(' '));
                full == wanted || head == wanted || follows_result
            }
            Self::Matching(predicate) => predicate(name),
        }
    }
}

fn without_parameters(name: &str) -> &str {
    let Some((inner, qualifiers)) = name.rsplit_once(')') else { return name };
    // Then the brackets are part of a type in a Rust path.
    if qualifiers.contains([':', '>']) {
        return name;
    }
    let mut depth = 1;
    let start = inner.rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    });
    start.map_or(name, |start| &name[..start])
}

impl<'a> From<&'a str> for Callee<'a> {
    fn from(symbol: &'a str) -> Self {
        Self::Exact(symbol)
    }
}

impl std::fmt::Debug for Callee<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exact(symbol) => f.debug_tuple("Exact").field(symbol).finish(),
            Self::Demangled(name) => f.debug_tuple("Demangled").field(name).finish(),
            Self::Matching(_) => f.debug_tuple("Matching").finish_non_exhaustive(),
        }
    }
}
