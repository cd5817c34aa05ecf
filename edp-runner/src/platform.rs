//! What the enclave needs of the machine. Each check says what it found, or what is missing.

use std::fs::File;
use std::io::ErrorKind;

use veilql_protocol::Fault;

pub(crate) const DEVICE: &str = "/dev/sgx_enclave";

/// The image is compiled to use these, under the emulator too.
pub fn instructions() -> Result<String, Fault> {
    const NAMES: &str = "AES-NI, PCLMULQDQ, AVX2, BMI2 and RDRAND";
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        if has!("aes") && has!("pclmulqdq") && has!("avx2") && has!("bmi2") && has!("rdrand") {
            return Ok(NAMES.to_owned());
        }
    }
    Err(Fault::unavailable(format!("it needs an x86-64 processor with {NAMES}")))
}

pub fn processor() -> Result<String, Fault> {
    const SGX: u32 = 1 << 2;
    const LAUNCH_CONTROL: u32 = 1 << 30;
    let [_, features, more_features, _] = cpuid(7, 0);
    if features & SGX == 0 {
        return Err(Fault::unavailable("the processor has no SGX, or a hypervisor hides it"));
    }
    if more_features & LAUNCH_CONTROL == 0 {
        return Err(Fault::unavailable("the processor lacks flexible launch control"));
    }
    let sections = (2..64).map(|index| cpuid(0x12, index)).take_while(|[kind, ..]| kind & 0xf == 1);
    let size =
        |[_, _, low, high]: [u32; 4]| u64::from(high & 0xf_ffff) << 32 | u64::from(low & !0xfff);
    match sections.map(size).sum::<u64>() >> 20 {
        0 => Err(Fault::unavailable("SGX has no memory: turn it on in the firmware")),
        mib => Ok(format!("SGX with flexible launch control, and {mib} MiB of enclave memory")),
    }
}

pub fn driver() -> Result<String, Fault> {
    let opened = File::options().read(true).write(true).open(DEVICE);
    opened.map(|_| DEVICE.to_owned()).map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::PermissionDenied => "join the group that owns it",
            _ => "it needs Linux 5.11 or later, with SGX on",
        };
        Fault::unavailable(format!("cannot open {DEVICE} ({}): {remedy}", error.kind()))
    })
}

/// Zeros for a leaf that the processor lacks.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, reason = "it has no such leaves"))]
fn cpuid(leaf: u32, index: u32) -> [u32; 4] {
    #[cfg(target_arch = "x86_64")]
    if std::arch::x86_64::__cpuid(0).eax >= leaf {
        let found = std::arch::x86_64::__cpuid_count(leaf, index);
        return [found.eax, found.ebx, found.ecx, found.edx];
    }
    [0; 4]
}
