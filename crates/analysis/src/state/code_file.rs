//! A file with code, in a form that outlasts the walk that met it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use probeline_symbols::{Binary, LoadError};

use super::Object;
use crate::Host;

/// The very build of a program, a library or the kernel that ran.
#[derive(Clone)]
pub(crate) enum CodeFile {
    Loaded(Arc<Binary>),
    /// It is looked for only when its code is wanted, since that can mean a download.
    Identified(Arc<Object>, Arc<[u8]>),
}

impl CodeFile {
    pub fn load(&self, host: &dyn Host) -> Result<Arc<Binary>, LoadError> {
        match self {
            Self::Loaded(binary) if binary.is_intact() => Ok(Arc::clone(binary)),
            Self::Loaded(_) => Err(LoadError::Changed),
            Self::Identified(object, id) => {
                Ok(object.load_identified(id, host)?.spelled(host.spelling()).into())
            }
        }
    }

    /// When it was first mapped, in nanoseconds since 1970, if that is known.
    pub fn first_mapped(&self) -> Option<u64> {
        match self {
            Self::Loaded(_) => None,
            Self::Identified(object, _) => object.first_mapped,
        }
    }

    /// What tells it from every other build.
    pub fn identity(&self) -> (*const Binary, &[u8]) {
        match self {
            Self::Loaded(binary) => (Arc::as_ptr(binary), &[]),
            Self::Identified(_, id) => (std::ptr::null(), id),
        }
    }
}

impl PartialEq for CodeFile {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for CodeFile {}

impl Hash for CodeFile {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.identity().hash(hasher);
    }
}
