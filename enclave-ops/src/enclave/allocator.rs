//! The target's allocator has one spin lock. This keeps free blocks for each thread in front of
//! it, and zeroes blocks outside it.
#![allow(unsafe_code, reason = "an allocator")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::os::fortanix_sgx::thread;
use std::ptr::{NonNull, copy_nonoverlapping};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// The alignments that are kept: most of Rust's, and Arrow's. Sizes go in steps of the same.
const ALIGNMENTS: [usize; 2] = [16, 128];
const SIZES: usize = 64;
/// Beyond those, a batch's buffers go in this many steps to each doubling, up to 256 KiB.
const STEPS_TO_DOUBLE: usize = 4;
const LARGE_SIZES: usize = 8 * STEPS_TO_DOUBLE;
const LEAST_LARGE: usize = ALIGNMENTS[0] * SIZES;
/// A thread keeps at most this much of one class, so 80 MiB in all.
const CLASS_BYTES: usize = 512 << 10;
/// A prime, so that threads, which lie at equal distances, get different caches.
const CACHE_COUNT: usize = 61;

static CACHES: [ThreadCache; CACHE_COUNT] = [const { ThreadCache::empty() }; CACHE_COUNT];

/// A stack of free blocks for each class. It belongs to the first thread that comes to it.
#[repr(align(64))]
struct ThreadCache {
    owner: AtomicUsize,
    stacks: UnsafeCell<[Stack; ALIGNMENTS.len() * SIZES + LARGE_SIZES]>,
}

/// A free block starts with the stack that lies beneath it.
#[derive(Clone, Copy)]
struct Stack {
    top: Option<NonNull<Stack>>,
    bytes: usize,
}

// SAFETY: only the owner touches the stacks.
unsafe impl Sync for ThreadCache {}

impl ThreadCache {
    const fn empty() -> Self {
        Self {
            owner: AtomicUsize::new(0),
            stacks: UnsafeCell::new([Stack { top: None, bytes: 0 }; _]),
        }
    }
}

/// Blocks that can stand in for each other.
#[derive(Clone, Copy, PartialEq)]
struct Class {
    index: usize,
    layout: Layout,
}

impl Class {
    fn of(layout: Layout) -> Option<Self> {
        let row = ALIGNMENTS.iter().position(|&alignment| layout.align() <= alignment)?;
        let steps = layout.size().div_ceil(ALIGNMENTS[row]);
        if steps > SIZES {
            return Self::of_large(layout.size());
        }
        let layout = Layout::from_size_align(steps * ALIGNMENTS[row], ALIGNMENTS[row]).ok()?;
        Some(Self { index: row * SIZES + steps.checked_sub(1)?, layout })
    }

    /// `size` is above [`LEAST_LARGE`].
    fn of_large(size: usize) -> Option<Self> {
        let doublings = ((size - 1) / LEAST_LARGE).ilog2() as usize;
        let step = (LEAST_LARGE << doublings) / STEPS_TO_DOUBLE;
        let steps = size.div_ceil(step);
        let number = doublings * STEPS_TO_DOUBLE + steps - STEPS_TO_DOUBLE - 1;
        let layout = Layout::from_size_align(steps * step, ALIGNMENTS[1]).ok()?;
        (number < LARGE_SIZES).then_some(Self { index: ALIGNMENTS.len() * SIZES + number, layout })
    }

    /// `None` if this thread's cache is another's. `work` must not allocate.
    fn with_stack<T>(self, work: impl FnOnce(&mut Stack) -> Option<T>) -> Option<T> {
        // The address of its control page, which the processor lets one thread use at a time.
        let thread = thread::current().addr().get();
        let cache = &CACHES[thread % CACHE_COUNT];
        if cache.owner.load(Relaxed) != thread {
            cache.owner.compare_exchange(0, thread, Relaxed, Relaxed).ok()?;
        }
        // SAFETY: the cache is this thread's, and `work` does not come back here.
        work(unsafe { &mut (*cache.stacks.get())[self.index] })
    }
}

struct Allocator;

// SAFETY: a block of a class always comes from `System`, and goes back, with the class's layout,
// which is at least as large and as aligned as was asked. Any other goes to `System` as it came.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let class = Class::of(layout);
        let pop = |stack: &mut Stack| {
            let block = stack.top?;
            // SAFETY: `dealloc` wrote it.
            *stack = unsafe { block.read() };
            Some(block.as_ptr().cast())
        };
        let kept = class.and_then(|class| class.with_stack(pop));
        // SAFETY: neither layout is empty.
        kept.unwrap_or_else(|| unsafe { System.alloc(class.map_or(layout, |class| class.layout)) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let class = Class::of(layout);
        let layout = class.map_or(layout, |class| class.layout);
        let push = |stack: &mut Stack| {
            let bytes = stack.bytes + layout.size();
            (bytes <= CLASS_BYTES).then(|| {
                // SAFETY: the block is free, and the least class has room for a `Stack`.
                unsafe { block.cast::<Stack>().write(*stack) };
                *stack = Stack { top: NonNull::new(block.cast()), bytes };
            })
        };
        if class.and_then(|class| class.with_stack(push)).is_none() {
            // SAFETY: `System` gave it with this layout.
            unsafe { System.dealloc(block, layout) }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block and the size. A new block overlaps no other.
        unsafe {
            let wanted = Layout::from_size_align_unchecked(size, layout.align());
            match (Class::of(layout), Class::of(wanted)) {
                (None, None) => System.realloc(block, layout, size),
                (old, new) if old == new => block,
                _ => {
                    let moved = self.alloc(wanted);
                    if !moved.is_null() {
                        copy_nonoverlapping(block, moved, layout.size().min(size));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}
