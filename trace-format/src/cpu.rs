//! The processor features that a program may be shown, and that a replay may need.

use core::arch::x86_64::__cpuid_count;
use core::fmt;
use serde::{Deserialize, Serialize};

/// Where `cpuid` reports a feature. `register` counts eax, ebx, ecx and edx from 0.
#[derive(Clone, Copy, Debug)]
pub struct CpuidBit {
    pub leaf: u32,
    pub subleaf: u32,
    pub register: usize,
    pub bit: u32,
}

macro_rules! features {
    ($($variant:ident $name:literal $leaf:literal $subleaf:literal $register:literal $bit:literal,)*) => {
        /// A feature's number is its bit in [`Features`], and is part of the format.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Feature { $($variant),* }

        impl Feature {
            pub const ALL: &[Feature] = &[$(Feature::$variant),*];

            /// The name that compilers use, as in `-mavx2`.
            pub const fn name(self) -> &'static str {
                match self { $(Feature::$variant => $name),* }
            }

            pub const fn cpuid_bit(self) -> CpuidBit {
                match self {
                    $(Feature::$variant => {
                        CpuidBit { leaf: $leaf, subleaf: $subleaf, register: $register, bit: $bit }
                    })*
                }
            }
        }
    };
}

features! {
    Sse3 "sse3" 1 0 2 0,
    Ssse3 "ssse3" 1 0 2 9,
    Sse41 "sse4.1" 1 0 2 19,
    Sse42 "sse4.2" 1 0 2 20,
    Popcnt "popcnt" 1 0 2 23,
    Cx16 "cx16" 1 0 2 13,
    Sahf "sahf" 0x8000_0001 0 2 0,
    Xsave "xsave" 1 0 2 26,
    Avx "avx" 1 0 2 28,
    Avx2 "avx2" 7 0 1 5,
    Bmi "bmi" 7 0 1 3,
    Bmi2 "bmi2" 7 0 1 8,
    F16c "f16c" 1 0 2 29,
    Fma "fma" 1 0 2 12,
    Lzcnt "lzcnt" 0x8000_0001 0 2 5,
    Movbe "movbe" 1 0 2 22,
    Aes "aes" 1 0 2 25,
    Pclmul "pclmul" 1 0 2 1,
    Rdrand "rdrand" 1 0 2 30,
    Rdseed "rdseed" 7 0 1 18,
    Rdtscp "rdtscp" 0x8000_0001 0 3 27,
    Rdpid "rdpid" 7 0 2 22,
    Erms "erms" 7 0 1 9,
    Fsrm "fsrm" 7 0 3 4,
    Prfchw "prfchw" 0x8000_0001 0 2 8,
    Fsgsbase "fsgsbase" 7 0 1 0,
    Adx "adx" 7 0 1 19,
    Sha "sha" 7 0 1 29,
    Vaes "vaes" 7 0 2 9,
    Vpclmulqdq "vpclmulqdq" 7 0 2 10,
    Gfni "gfni" 7 0 2 8,
    Sse4a "sse4a" 0x8000_0001 0 2 6,
    Clflushopt "clflushopt" 7 0 1 23,
    Clwb "clwb" 7 0 1 24,
    Movdiri "movdiri" 7 0 2 27,
    Movdir64b "movdir64b" 7 0 2 28,
    Serialize "serialize" 7 0 3 14,
    AvxVnni "avxvnni" 7 1 0 4,
    Avx512f "avx512f" 7 0 1 16,
    Avx512dq "avx512dq" 7 0 1 17,
    Avx512cd "avx512cd" 7 0 1 28,
    Avx512bw "avx512bw" 7 0 1 30,
    Avx512vl "avx512vl" 7 0 1 31,
    Avx512ifma "avx512ifma" 7 0 1 21,
    Avx512vbmi "avx512vbmi" 7 0 2 1,
    Avx512vbmi2 "avx512vbmi2" 7 0 2 6,
    Avx512vnni "avx512vnni" 7 0 2 11,
    Avx512bitalg "avx512bitalg" 7 0 2 12,
    Avx512vpopcntdq "avx512vpopcntdq" 7 0 2 14,
    Avx512bf16 "avx512bf16" 7 1 0 5,
    Avx512fp16 "avx512fp16" 7 0 3 23,
    Avx512vp2intersect "avx512vp2intersect" 7 0 3 8,
}

impl Feature {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|feature| feature.name() == name)
    }
}

/// A set of features. Bits that name none come from a later version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[repr(transparent)]
pub struct Features(pub u64);

impl Features {
    pub const ALL: Self = Self::span(Feature::Sse3, Feature::Avx512vp2intersect);
    /// x86-64-v3 with AES and PCLMUL: what a program sees unless the user asks for more.
    pub const DEFAULT: Self = Self::span(Feature::Sse3, Feature::Pclmul);
    /// Features that a replay does without: their results are logged, or they are only hints.
    pub const NEVER_NEEDED: Self = Self::span(Feature::Rdrand, Feature::Fsgsbase);
    pub const AVX512: Self = Self::span(Feature::Avx512f, Feature::Avx512vp2intersect);

    const fn span(first: Feature, last: Feature) -> Self {
        Self((2 << last as u32) - (1 << first as u32))
    }

    pub const fn of(feature: Feature) -> Self {
        Self(1 << feature as u32)
    }

    pub const fn contains(self, feature: Feature) -> bool {
        self.0 & Self::of(feature).0 != 0
    }

    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Feature> {
        Feature::ALL.iter().copied().filter(move |feature| self.contains(*feature))
    }

    /// The `xsave` components that a program with these features is shown in XCR0.
    pub const fn xsave_components(self) -> u64 {
        let avx = if self.contains(Feature::Avx) { 0x04 } else { 0 };
        let avx512 = if self.intersection(Self::AVX512).is_empty() { 0 } else { 0xe0 };
        0x03 | avx | avx512
    }

    /// What this processor has. Each leaf is asked once: `cpuid` traps in a virtual machine.
    pub fn host() -> Self {
        let highest = cpuid(0, 0)[0];
        let leaves = [(1, 0), (7, 0), (7, 1), (0x8000_0001, 0)].map(|(leaf, subleaf)| {
            let exists = leaf <= highest || leaf >= 0x8000_0000;
            (leaf, subleaf, if exists { cpuid(leaf, subleaf) } else { [0; 4] })
        });
        let present = |feature: &Feature| {
            let place = feature.cpuid_bit();
            leaves.iter().any(|(leaf, subleaf, values)| {
                (*leaf, *subleaf) == (place.leaf, place.subleaf)
                    && values[place.register] >> place.bit & 1 != 0
            })
        };
        Self::ALL.iter().filter(present).map(Self::of).fold(Self(0), Self::union)
    }
}

impl fmt::Display for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, feature) in self.iter().enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { ", " }, feature.name())?;
        }
        Ok(())
    }
}

/// This processor's answer: eax, ebx, ecx and edx.
pub fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    let answer = __cpuid_count(leaf, subleaf);
    [answer.eax, answer.ebx, answer.ecx, answer.edx]
}

/// A make and model of processor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Model {
    /// As `cpuid` spells it, such as `AuthenticAMD`.
    pub vendor: [u8; 12],
    /// Family, model and stepping: eax of leaf 1.
    pub signature: u32,
}

impl Model {
    pub fn host() -> Self {
        let [_, ebx, ecx, edx] = cpuid(0, 0);
        let mut vendor = [0; 12];
        vendor.copy_from_slice([ebx, edx, ecx].map(u32::to_le_bytes).as_flattened());
        Self { vendor, signature: cpuid(1, 0)[0] }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:#x}", self.vendor.escape_ascii(), self.signature)
    }
}
