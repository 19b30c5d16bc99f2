//! An enum over the implementations of a trait, so that they serialize by name.

/// Declares an enum with one variant for each implementation, which dereferences to the trait.
macro_rules! registry {
    ($(#[$attribute:meta])* $name:ident: $target:ty { $($variant:ident($inner:ty)),+ $(,)? }) => {
        #[derive(Clone, serde::Deserialize)]
        $(#[$attribute])*
        pub enum $name {
            $($variant(Box<$inner>)),+
        }

        impl std::ops::Deref for $name {
            type Target = $target;

            fn deref(&self) -> &Self::Target {
                match self {
                    $(Self::$variant(inner) => inner.as_ref()),+
                }
            }
        }

        impl std::ops::DerefMut for $name {
            fn deref_mut(&mut self) -> &mut Self::Target {
                match self {
                    $(Self::$variant(inner) => inner.as_mut()),+
                }
            }
        }

        $(impl From<$inner> for $name {
            fn from(inner: $inner) -> Self {
                Self::$variant(Box::new(inner))
            }
        })+
    };
}

pub(crate) use registry;
