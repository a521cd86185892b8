//! BridgeStan's C interface, version 2, and stanli's compiler.
//!
//! Safety: each signature is that of `bridgestan.h` or of stanli's `capi.h`, whose versions are checked first. Every
//! buffer's length is checked against the model's own count. A library is never unloaded.
#![allow(unsafe_code, reason = "the one place that calls C")]

use std::{
    cell::RefCell,
    ffi::{CStr, CString, c_char, c_int, c_uint, c_void},
    io::Write,
    path::Path,
    ptr::{null, null_mut},
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::{Result, anyhow, ensure};

const BRIDGESTAN_VERSION: c_int = 2;
const STANLI_ABI_VERSION: c_int = 2;
const LONGEST_COMPILE_ERROR: usize = 1 << 14;

type Handle = *mut c_void;
type Text = *const c_char;
type Message = *mut *mut c_char;
/// An error in Stan's words.
pub(crate) type Thrown<T> = std::result::Result<T, String>;

static SHOWS_PRINTS: AtomicBool = AtomicBool::new(false);
/// For the compiler, and for a library that was built without `STAN_THREADS`.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
thread_local!(static CAPTURED: RefCell<Option<Vec<u8>>> = const { RefCell::new(None) });

/// Sends what programs `print` to standard error. It is discarded otherwise.
pub fn show_prints() {
    SHOWS_PRINTS.store(true, Relaxed);
}

/// What programs print on this thread during `work`.
pub(crate) fn capture_prints(work: impl FnOnce()) -> String {
    CAPTURED.set(Some(Vec::new()));
    work();
    String::from_utf8_lossy(&CAPTURED.take().unwrap_or_default()).into()
}

extern "C" fn print(text: Text, length: usize) {
    let bytes = if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(text.cast(), length) } };
    CAPTURED.with_borrow_mut(|captured| match captured {
        Some(captured) => captured.extend(bytes),
        None if SHOWS_PRINTS.load(Relaxed) => drop(std::io::stderr().write_all(bytes)),
        None => {}
    });
}

fn string(text: Text) -> String {
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into() }
}

fn alone() -> MutexGuard<'static, ()> {
    ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner)
}

macro_rules! interface {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        #[derive(Clone, Copy)]
        pub(crate) struct Library {
            file: &'static libloading::Library,
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Library {
            fn bind(file: &'static libloading::Library) -> Result<Self> {
                Ok(Self { file, $($name: symbol(file, stringify!($name))?,)* })
            }
        }
    };
}

interface! {
    bs_model_construct(Text, c_uint, Message) -> Handle;
    bs_model_destruct(Handle);
    bs_model_info(Handle) -> Text;
    bs_free_error_msg(*mut c_char);
    bs_param_names(Handle, bool, bool) -> Text;
    bs_param_num(Handle, bool, bool) -> c_int;
    bs_param_unc_num(Handle) -> c_int;
    bs_param_constrain(Handle, bool, bool, *const f64, *mut f64, Handle, Message) -> c_int;
    bs_param_unconstrain(Handle, *const f64, *mut f64, Message) -> c_int;
    bs_log_density(Handle, bool, bool, *const f64, *mut f64, Message) -> c_int;
    bs_log_density_gradient(Handle, bool, bool, *const f64, *mut f64, *mut f64, Message) -> c_int;
    bs_rng_construct(c_uint, Message) -> Handle;
    bs_rng_destruct(Handle);
    bs_set_print_callback(extern "C" fn(Text, usize), Message) -> c_int;
}

fn symbol<T: Copy>(file: &libloading::Library, name: &str) -> Result<T> {
    unsafe { file.get::<T>(name) }.map(|found| *found).map_err(|_| anyhow!("it has no `{name}`"))
}

impl Library {
    pub fn load(path: &Path) -> Result<Self> {
        let file = Box::leak(Box::new(unsafe { libloading::Library::new(std::path::absolute(path)?) }?));
        let version = unsafe { *symbol::<*const c_int>(file, "bs_major_version")? };
        ensure!(version == BRIDGESTAN_VERSION, "it is from BridgeStan {version}, and not {BRIDGESTAN_VERSION}");
        let library = Self::bind(file)?;
        let _alone = alone();
        library
            .call(|message| unsafe { (library.bs_set_print_callback)(print, message) })
            .map_err(anyhow::Error::msg)?;
        Ok(library)
    }

    /// Makes a call that returns 0 unless it fails.
    fn call(&self, function: impl FnOnce(Message) -> c_int) -> Thrown<()> {
        let mut message = null_mut();
        if function(&raw mut message) == 0 {
            return Ok(());
        }
        let words = string(message);
        unsafe { (self.bs_free_error_msg)(message) };
        Err(words.trim().into())
    }

    fn construct(&self, function: impl FnOnce(Message) -> Handle) -> Thrown<Handle> {
        let mut handle = null_mut();
        self.call(|message| {
            handle = function(message);
            handle.is_null().into()
        })?;
        Ok(handle)
    }

    /// stanli's build, and its form of a program that has no `#include`. The inner error is the compiler's.
    pub fn compile(&self, code: &str) -> Result<Thrown<(String, String)>> {
        type Compile = unsafe extern "C" fn(Text, *const Text, usize, c_int, *mut c_char, usize) -> *mut c_char;
        let version = unsafe { symbol::<unsafe extern "C" fn() -> c_int>(self.file, "stanli_abi_version")?() };
        ensure!(version == STANLI_ABI_VERSION, "its interface has version {version}, and not {STANLI_ABI_VERSION}");
        let compile: Compile = symbol(self.file, "stanli_stan_to_mir_with_opts")?;
        let free: unsafe extern "C" fn(*mut c_char) = symbol(self.file, "stanli_string_free")?;
        let build: unsafe extern "C" fn() -> Text = symbol(self.file, "stanli_build_id")?;
        let (code, mut error, _alone) = (CString::new(code)?, vec![0; LONGEST_COMPILE_ERROR + 1], alone());
        let compiled = unsafe { compile(code.as_ptr(), null(), 0, 0, error.as_mut_ptr(), LONGEST_COMPILE_ERROR) };
        if compiled.is_null() {
            return Ok(Err(string(error.as_ptr())));
        }
        let result = (string(unsafe { build() }), string(compiled));
        unsafe { free(compiled) };
        Ok(Ok(result))
    }
}

/// How many of a program's blocks to evaluate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Through {
    Parameters,
    TransformedParameters,
    GeneratedQuantities,
}

impl Through {
    pub const ALL: [Self; 3] = [Self::Parameters, Self::TransformedParameters, Self::GeneratedQuantities];

    fn flags(self) -> (bool, bool) {
        (self >= Self::TransformedParameters, self >= Self::GeneratedQuantities)
    }
}

/// A program with its data.
pub(crate) struct Model {
    library: Library,
    handle: Handle,
    is_thread_safe: bool,
    pub dim: usize,
    counts: [usize; 3],
}

// No call changes a model, and each holds the lock unless the library says that it is safe without.
unsafe impl Send for Model {}
unsafe impl Sync for Model {}

impl Model {
    pub fn new(library: Library, json: String, seed: u32, is_thread_safe: bool) -> Thrown<Self> {
        let json = CString::new(json).map_err(|error| error.to_string())?;
        let _alone = (!is_thread_safe).then(alone);
        let handle =
            library.construct(|message| unsafe { (library.bs_model_construct)(json.as_ptr(), seed, message) })?;
        let count = |(transformed, generated)| unsafe { (library.bs_param_num)(handle, transformed, generated) };
        Ok(Self {
            library,
            handle,
            is_thread_safe: string(unsafe { (library.bs_model_info)(handle) }).contains("STAN_THREADS=true"),
            dim: unsafe { (library.bs_param_unc_num)(handle) } as usize,
            counts: Through::ALL.map(|through| count(through.flags()) as usize),
        })
    }

    fn call(&self, function: impl FnOnce(Message) -> c_int) -> Thrown<()> {
        let _alone = (!self.is_thread_safe).then(alone);
        self.library.call(function)
    }

    pub fn count(&self, through: Through) -> usize {
        self.counts[through as usize]
    }

    /// Those of all blocks, with commas between them.
    pub fn names(&self) -> String {
        string(unsafe { (self.library.bs_param_names)(self.handle, true, true) })
    }

    /// With the Jacobian, and up to a constant.
    pub fn log_density(&self, x: &[f64], gradient: Option<&mut [f64]>) -> Thrown<f64> {
        assert!(x.len() == self.dim && gradient.as_ref().is_none_or(|own| own.len() == self.dim));
        let (Self { library, handle, .. }, x, mut value) = (self, x.as_ptr(), f64::NAN);
        self.call(|message| match gradient {
            Some(own) => unsafe {
                (library.bs_log_density_gradient)(*handle, true, true, x, &raw mut value, own.as_mut_ptr(), message)
            },
            None => unsafe { (library.bs_log_density)(*handle, true, true, x, &raw mut value, message) },
        })?;
        Ok(value)
    }

    /// The values of the blocks at `x`. The generated quantities draw from `seed`.
    pub fn constrain(&self, x: &[f64], through: Through, seed: u32) -> Thrown<Vec<f64>> {
        assert_eq!(x.len(), self.dim);
        let (Self { library, handle, .. }, (transformed, generated)) = (self, through.flags());
        let new_rng = || library.construct(|message| unsafe { (library.bs_rng_construct)(seed, message) });
        let (rng, mut values) = (if generated { new_rng()? } else { null_mut() }, vec![f64::NAN; self.count(through)]);
        let result = self.call(|message| unsafe {
            (library.bs_param_constrain)(*handle, transformed, generated, x.as_ptr(), values.as_mut_ptr(), rng, message)
        });
        if generated {
            unsafe { (library.bs_rng_destruct)(rng) };
        }
        result.map(|()| values)
    }

    pub fn unconstrain(&self, parameters: &[f64]) -> Thrown<Vec<f64>> {
        assert_eq!(parameters.len(), self.count(Through::Parameters));
        let (unconstrain, mut x) = (self.library.bs_param_unconstrain, vec![f64::NAN; self.dim]);
        self.call(|message| unsafe { unconstrain(self.handle, parameters.as_ptr(), x.as_mut_ptr(), message) })?;
        Ok(x)
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        let _alone = (!self.is_thread_safe).then(alone);
        unsafe { (self.library.bs_model_destruct)(self.handle) };
    }
}
