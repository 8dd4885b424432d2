//! The part of libfabric's binary interface that a provider needs, as of version 1.17.
//!
//! Names are those of the C headers, and libfabric's man pages say what they mean. Later versions
//! only append to these structures. Every object starts with a [`fid`], so a pointer to any object
//! is a [`Fid`] here. Nothing is linked.

#![allow(non_camel_case_types, missing_docs, reason = "the C headers name and document these")]

/// Declares C structures, and for the test, what C must say about them.
macro_rules! structures {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $type,)* }
        )*

        #[cfg(test)]
        pub(crate) fn claims() -> Vec<String> {
            vec![$(
                format!("sizeof(struct {}) == {}", stringify!($name), size_of::<$name>()),
                $(format!(
                    "offsetof(struct {name}, {field}) == {} && sizeof(((struct {name} *)0)->{field}) == {}",
                    std::mem::offset_of!($name, $field),
                    size_of::<$type>(),
                    name = stringify!($name),
                    field = stringify!($field).trim_start_matches("r#"),
                ),)*
            )*]
        }
    };
}

/// The same for constants, in groups of one type.
macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[cfg(test)]
        pub(crate) fn claims() -> Vec<String> {
            vec![$($(format!("{} == {}ULL", stringify!($name), $name),)*)*]
        }
    };
}

mod constants;
mod operations;
mod structures;

use std::ffi::c_void;

pub use constants::*;
pub use operations::*;
pub use structures::*;

/// Any object.
pub type Fid = *mut fid;
/// `void *`.
pub type Ptr = *mut c_void;

/// `FI_VERSION`.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    const HEADERS: [&str; 8] = [
        "fi_atomic",
        "fi_cm",
        "fi_collective",
        "fi_errno",
        "fi_rma",
        "fi_tagged",
        "providers/fi_log",
        "providers/fi_prov",
    ];

    /// Has the C compiler judge each claim. `Err` holds its complaints.
    fn judge(claims: &[String]) -> Result<(), String> {
        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-xc", "-"])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("a C compiler");
        let includes = HEADERS.iter().map(|header| format!("#include <rdma/{header}.h>\n"));
        let asserts = claims.iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n"));
        let source: String = includes.chain(asserts).collect();
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        let output = compiler.wait_with_output().unwrap();
        output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
    }

    #[test]
    #[ignore = "needs libfabric's headers; `cargo xtask test mpi` installs them and runs it"]
    fn every_size_offset_and_value_matches_the_headers() {
        let claims =
            [crate::constants::claims(), crate::structures::claims(), crate::operations::claims()];
        judge(&claims.concat()).unwrap_or_else(|complaints| panic!("{complaints}"));
        assert!(judge(&["sizeof(struct fid) == 1".into()]).unwrap_err().contains("assert"));
    }
}
