//! SGX in software, for one enclave in a process. It isolates nothing.
//!
//! The image is mapped into ordinary memory, unchanged, and runs at native speed. Entering it is a
//! jump. The `ENCLU` instructions inside it fault, and a signal handler carries them out.
#![allow(unsafe_code, reason = "maps and runs machine code")]

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{io, ptr};

use anyhow::{Context, Result, ensure};
use libc::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use sgx_isa::{
    Attributes, AttributesFlags, Enclu, Miscselect, PageType, Report, SecinfoFlags, Sigstruct,
};
use sgxs::loader::{self, Load, Mapping};
use sgxs::sgxs::{PageReader, SgxsRead};
use sha2::{Digest, Sha256};

const PAGE: usize = 4096;
const ENCLU: [u8; 3] = [0x0f, 0x01, 0xd7];

/// What `EREPORT` says of the enclave.
static IDENTITY: OnceLock<Report> = OnceLock::new();

pub(crate) struct Emulator {
    measurement: [u8; 32],
}

impl Emulator {
    pub fn new(measurement: [u8; 32]) -> Result<Self> {
        crate::platform::instructions()?;
        // SAFETY: reads a value that the kernel gave the process.
        let can_set_gs = unsafe { libc::getauxval(libc::AT_HWCAP2) } & 0b10 != 0;
        ensure!(can_set_gs, "it needs FSGSBASE, which Linux has from 5.9");
        crate::entry::choose(enter as *mut c_void);
        Ok(Self { measurement })
    }
}

#[derive(Debug)]
pub(crate) struct Region {
    base: usize,
    size: usize,
}

impl loader::MappingInfo for Region {
    fn address(&self) -> *mut c_void {
        self.base as _
    }

    fn size(&self) -> usize {
        self.size
    }
}

/// A thread's control page. The enclave uses its address as the thread's id. The emulator keeps
/// two words in it: the entry point, and the base of the thread's storage.
#[derive(Debug)]
pub(crate) struct Thread(usize);

impl loader::Tcs for Thread {
    fn address(&self) -> *mut c_void {
        self.0 as _
    }
}

impl Load for Emulator {
    type MappingInfo = Region;
    type Tcs = Thread;

    fn load<R: SgxsRead>(
        &mut self,
        image: &mut R,
        signature: &Sigstruct,
        mut attributes: Attributes,
        miscselect: Miscselect,
    ) -> Result<Mapping<Self>> {
        ensure!(
            signature.enclavehash == self.measurement,
            "the image does not match its signature"
        );
        let (creation, mut pages) = PageReader::new(image)?;
        let region = Region::reserve(usize::try_from(creation.ecreate.size)?)?;

        let (mut threads, mut runs) = (Vec::new(), Vec::<(std::ops::Range<usize>, c_int)>::new());
        while let Some((page, _, mut contents)) = pages.read_page()? {
            let offset = usize::try_from(page.offset)?;
            ensure!(offset % PAGE == 0 && offset < region.size, "a page lies outside the enclave");
            let flags = page.secinfo.flags;
            let mut protection = [
                (SecinfoFlags::R, PROT_READ),
                (SecinfoFlags::W, PROT_WRITE),
                (SecinfoFlags::X, PROT_EXEC),
            ]
            .into_iter()
            .filter(|(flag, _)| flags.contains(*flag))
            .fold(PROT_NONE, |all, (_, one)| all | one);
            if flags.page_type() == PageType::Tcs as u8 {
                let control = sgx_isa::Tcs::try_copy_from(&contents)
                    .context("a thread's page is malformed")?;
                let words = [control.oentry, control.ogsbasgx]
                    .map(|word| (region.base as u64).wrapping_add(word).to_ne_bytes());
                contents[..16].copy_from_slice(words.as_flattened());
                protection = PROT_READ;
                threads.push(Thread(region.base + offset));
            }
            // Untouched pages of the heap take no memory.
            if contents != [0; PAGE] {
                // SAFETY: the page is inside the region, which is still writable.
                unsafe { ptr::write((region.base + offset) as *mut [u8; PAGE], contents) };
            }
            match runs.last_mut() {
                Some((run, same)) if run.end == offset && *same == protection => run.end += PAGE,
                _ => runs.push((offset..offset + PAGE, protection)),
            }
        }
        for (run, protection) in std::iter::once((0..region.size, PROT_NONE)).chain(runs) {
            // SAFETY: the run is inside the region, which nothing else uses.
            check(unsafe {
                libc::mprotect((region.base + run.start) as _, run.len(), protection)
            })?;
        }

        attributes.flags |= AttributesFlags::INIT;
        let identity =
            Report { mrenclave: self.measurement, attributes, miscselect, ..Report::default() };
        ensure!(IDENTITY.set(identity).is_ok(), "a process emulates one enclave");
        catch_enclu()?;
        Ok(Mapping { info: region, tcss: threads })
    }
}

impl Region {
    /// SGX aligns an enclave to its size.
    fn reserve(size: usize) -> Result<Self> {
        ensure!(
            size.is_power_of_two() && (PAGE..1 << 46).contains(&size),
            "the image has an impossible size"
        );
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: asks for fresh memory at an address of the kernel's choice.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), 2 * size, PROT_READ | PROT_WRITE, flags, -1, 0) };
        ensure!(start != libc::MAP_FAILED, io::Error::last_os_error());
        Ok(Self { base: (start as usize).next_multiple_of(size), size })
    }
}

/// `EENTER`, called as the kernel's routine is. That one would swallow the fault from `ENCLU`.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    std::arch::naked_asm!(
        "push rbp",
        "mov rbp, rsp",
        "push rbx",
        // The seventh argument is a `sgx_enclave_run`, which starts with the thread.
        "mov rbx, [rbp + 16]",
        "mov rbx, [rbx]",
        "mov rax, [rbx + 8]",
        "wrgsbase rax",
        "xor eax, eax",
        "lea rcx, [rip + 2f]",
        "jmp [rbx]",
        // `EEXIT` comes back here. Its leaf number goes in the structure's second word.
        "2: mov rbx, [rbp + 16]",
        "mov [rbx + 8], eax",
        "xor eax, eax",
        "pop rbx",
        "pop rbp",
        "ret",
    )
}

/// `ENCLU` is an illegal instruction without SGX, and a protection fault with it.
fn catch_enclu() -> io::Result<()> {
    for signal in [libc::SIGILL, libc::SIGSEGV] {
        // SAFETY: all zeros is a valid `sigaction`, and the handler has the type that the flag asks.
        check(unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = on_fault as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO;
            libc::sigaction(signal, &action, ptr::null_mut())
        })?;
    }
    Ok(())
}

unsafe extern "C" fn on_fault(
    signal: c_int,
    _: *mut libc::siginfo_t,
    context: *mut libc::ucontext_t,
) {
    // SAFETY: the kernel passes the faulting thread's context. The addresses in its registers are
    // the enclave's own operands; a wrong one faults again, which ends the process.
    unsafe {
        let registers = &mut (*context).uc_mcontext.gregs;
        let [rip, rax, rbx, rcx, rdx] =
            [libc::REG_RIP, libc::REG_RAX, libc::REG_RBX, libc::REG_RCX, libc::REG_RDX]
                .map(|index| index as usize);
        let leaf =
            (*(registers[rip] as *const [u8; 3]) == ENCLU).then_some(registers[rax] & 0xffff_ffff);
        match (leaf, IDENTITY.get()) {
            (Some(leaf), _) if leaf == Enclu::EExit as i64 => registers[rip] = registers[rbx],
            (Some(leaf), Some(identity)) if leaf == Enclu::EReport as i64 => {
                // The MAC stays zero: there is no hardware key, and nobody to convince.
                let reportdata = *(registers[rcx] as *const [u8; 64]);
                ptr::write(
                    registers[rdx] as *mut Report,
                    Report { reportdata, ..identity.clone() },
                );
                registers[rip] += 3;
            }
            (Some(leaf), Some(identity)) if leaf == Enclu::EGetkey as i64 => {
                // With no secret in it, anyone can work this key out.
                let request = &*(registers[rbx] as *const [u8; 512]);
                let key =
                    Sha256::new_with_prefix(identity.mrenclave).chain_update(request).finalize();
                ptr::copy_nonoverlapping(key.as_ptr(), registers[rcx] as *mut u8, 16);
                registers[rax] = 0;
                registers[rip] += 3;
            }
            // A real fault: when it recurs, it kills the process.
            _ => _ = libc::signal(signal, libc::SIG_DFL),
        }
    }
}

fn check(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
