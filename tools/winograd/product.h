// Small matrix products on eight-float vectors.
#pragma once
#include <immintrin.h>

#include <algorithm>
#include <initializer_list>

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")
#define PHASE static __attribute__((noinline)) void  // each keeps the registers to itself

using Vec = __m256;
INLINE Vec load(const float* from) { return _mm256_loadu_ps(from); }
INLINE void store(float* to, Vec value) { _mm256_storeu_ps(to, value); }

// Fetches one block of each array in STEPS steps, while products keep the core busy. FLOATS are
// the arrays' block sizes. Past the last block it points outside them, which a prefetch ignores.
template <int STEPS, int... FLOATS>
struct Lookahead {
  const float* arrays[sizeof...(FLOATS)];
  size_t steps;

  Lookahead(std::initializer_list<const float*> first, size_t block) : steps(block * STEPS) {
    std::copy(first.begin(), first.end(), arrays);
  }
  template <int SIZE>
  INLINE void fetch(const float* array) {
    UNROLL for (int line = 0; line * 16 * STEPS < SIZE; line++)
        __builtin_prefetch(array + steps * SIZE / STEPS + 16 * line, 0, 2);
  }
  INLINE void step() {
    int a = 0;
    (fetch<FLOATS>(arrays[a++]), ...);
    steps++;
  }
};

// Strides of out (+)= a · b: between rows of a, along a row of a, between rows of b and of out.
template <int A_ROW, int A_STEP, int B_ROW, int OUT_ROW, bool ADD>
struct Product {
  template <int ROWS>
  static INLINE void panel(const float* a, const float* b, float* out, int depth) {
    Vec left[ROWS], right[ROWS];
    UNROLL for (int r = 0; r < ROWS; r++) {
      left[r] = ADD ? load(out + r * OUT_ROW) : Vec{};
      right[r] = ADD ? load(out + r * OUT_ROW + 8) : Vec{};
    }
    _Pragma("GCC unroll 8") for (int k = 0; k < depth; k++, a += A_STEP, b += B_ROW) {
      Vec first = load(b), second = load(b + 8);
      UNROLL for (int r = 0; r < ROWS; r++) {
        Vec factor = _mm256_set1_ps(a[r * A_ROW]);
        left[r] = _mm256_fmadd_ps(factor, first, left[r]);
        right[r] = _mm256_fmadd_ps(factor, second, right[r]);
      }
    }
    UNROLL for (int r = 0; r < ROWS; r++) {
      store(out + r * OUT_ROW, left[r]);
      store(out + r * OUT_ROW + 8, right[r]);
    }
  }

  // Rows go in panels of six and five, or four: fewer would leave the multipliers waiting.
  template <int ROWS, int COLUMNS, int DEPTH>
  static INLINE void run(const float* a, const float* b, float* out, auto& ahead) {
    constexpr int PANELS = (ROWS + 5) / 6, LOW = ROWS / PANELS, HIGH = ROWS % PANELS;
    ROLLED for (int p = 0; p < PANELS; p++) {
      ROLLED for (int c = 0; c < COLUMNS; c += 16) {
        ahead.step();
        if (HIGH && p < HIGH)
          panel<LOW + 1>(a, b + c, out + c, DEPTH);
        else
          panel<LOW>(a, b + c, out + c, DEPTH);
      }
      a += (LOW + (p < HIGH)) * A_ROW;
      out += (LOW + (p < HIGH)) * OUT_ROW;
    }
  }
};

constexpr int panels(int rows, int columns) { return (rows + 5) / 6 * (columns / 16); }
