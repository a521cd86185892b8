//! Chooses the instruction set at run time.

use fearless_simd::{Level, Simd};

use crate::{Lanes, Real};

/// Work that is generic over the lane types.
pub trait Task {
    /// What the work returns.
    type Output;

    /// Does the work with `Single` as lanes of `f32` and `Double` as lanes of `f64`.
    fn run<Single: Real, Double: Real>(self) -> Self::Output;
}

/// An instruction set that this processor is known to have.
pub trait Isa: Simd {
    /// The name under which results record it.
    const NAME: &str;

    /// The proof that fearless_simd asks for.
    fn proof() -> Self;
}

macro_rules! isa {
    ($token:ident, $name:literal) => {
        impl Isa for fearless_simd::$token {
            const NAME: &str = $name;

            #[inline(always)]
            #[allow(unsafe_code)]
            fn proof() -> Self {
                // SAFETY: other crates cannot name `Isa`, and are handed a `Lanes` type only by
                // `dispatch`, after it has detected this instruction set.
                unsafe { Self::assume_supported() }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
isa!(Avx512, "avx512");
#[cfg(target_arch = "x86_64")]
isa!(Avx2, "avx2");
#[cfg(target_arch = "aarch64")]
isa!(Neon, "neon");

/// Runs `task` with the widest lanes that this processor has.
pub fn dispatch<T: Task>(task: T) -> T::Output {
    fn with<S: Isa, T: Task>(_detected: S, task: T) -> T::Output {
        task.run::<Lanes<S, f32>, Lanes<S, f64>>()
    }
    let level = Level::new();
    #[cfg(target_arch = "x86_64")]
    if let Some(detected) = level.as_avx512() {
        return with(detected, task);
    } else if let Some(detected) = level.as_avx2() {
        return with(detected, task);
    }
    #[cfg(target_arch = "aarch64")]
    if let Some(detected) = level.as_neon() {
        return with(detected, task);
    }
    task.run::<f64, f64>()
}

/// The name of the instruction set that [`dispatch`] uses.
pub fn instruction_set() -> &'static str {
    struct Name;
    impl Task for Name {
        type Output = &'static str;

        fn run<Single: Real, Double: Real>(self) -> &'static str {
            Single::INSTRUCTION_SET
        }
    }
    dispatch(Name)
}

/// Runs plain loops with the widest instruction set, for the compiler to vectorise. They must be inlined into `loops`.
pub fn widest<R>(loops: impl FnOnce() -> R) -> R {
    struct Loops<F>(F);

    impl<R, F: FnOnce() -> R> Task for Loops<F> {
        type Output = R;

        fn run<Single: Real, Double: Real>(self) -> R {
            Double::vectorize(self.0)
        }
    }
    dispatch(Loops(loops))
}
