// Runs a CUDA block on one host thread, with a fiber for each of its threads.
//
// A warp runs for as long as it can before the next one starts, and a thread until it meets a
// barrier. The order alternates between blocks, so a missing barrier changes the result.
#pragma once

#include <ucontext.h>

#include <functional>
#include <stdexcept>
#include <vector>

struct Index {
  unsigned x;
};
inline Index threadIdx, blockIdx, blockDim;

namespace emulator {

constexpr int kWarp = 32;

struct Barrier {
  int waiting = 0;
  long generation = 0;
};

struct Block {
  struct Fiber {
    ucontext_t context;
    std::vector<char> stack = std::vector<char>(256 * 1024);
    bool done;
  };

  std::vector<Fiber> fibers;
  std::vector<Barrier> warp_barriers;
  Barrier barrier;
  ucontext_t scheduler;
  std::function<void()> body;
  long progress = 0;
};
inline Block block;

inline void wait(Barrier& barrier, int members) {
  const long generation = barrier.generation;
  ++block.progress;
  if (++barrier.waiting == members) barrier = {0, generation + 1};
  while (barrier.generation == generation) {
    swapcontext(&block.fibers[threadIdx.x].context, &block.scheduler);
  }
}

inline void run_block(int threads, bool reversed) {
  block.fibers.resize(threads);
  block.warp_barriers.assign(threads / kWarp, {});
  block.barrier = {};
  for (Block::Fiber& fiber : block.fibers) {
    getcontext(&fiber.context);
    fiber.context.uc_stack.ss_sp = fiber.stack.data();
    fiber.context.uc_stack.ss_size = fiber.stack.size();
    fiber.context.uc_link = &block.scheduler;
    fiber.done = false;
    makecontext(&fiber.context, [] { block.body(), block.fibers[threadIdx.x].done = true; }, 0);
  }
  for (int running = threads; running;) {
    const long before_block = block.progress;
    for (int first = 0; first < threads; first += kWarp) {
      for (long before = -1; before != block.progress;) {
        before = block.progress;
        for (int i = first; i < first + kWarp; ++i) {
          threadIdx.x = reversed ? threads - 1 - i : i;
          Block::Fiber& fiber = block.fibers[threadIdx.x];
          if (fiber.done) continue;
          swapcontext(&block.scheduler, &fiber.context);
          if (fiber.done) --running, ++block.progress;
        }
      }
    }
    if (block.progress == before_block) throw std::runtime_error("emulator: deadlock");
  }
}

inline void sync_warp() { wait(block.warp_barriers[threadIdx.x / kWarp], kWarp); }

// Every lane offers a value. Returns those of the whole warp.
template <class T>
const T* exchange(const T& value) {
  // Exchanges alternate between two buffers, so one barrier each is enough.
  static T slots[2][1024];
  T* buffer = slots[block.warp_barriers[threadIdx.x / kWarp].generation % 2];
  buffer[threadIdx.x] = value;
  sync_warp();
  return buffer + threadIdx.x / kWarp * kWarp;
}

}  // namespace emulator
