// Each kind of convolution, run together with the batch norms of its outputs.
#pragma once
#include "direct.h"
#include "winograd.h"

enum Pass { EVALUATE, TRAIN, BACKWARD };

// The outputs have C channels on S×S maps.
template <int C, int S>
void run(Pass pass, std::initializer_list<const Output*> outputs, int images, auto forward,
         auto backward) {
  double count = double(images) * S * S;
  if (pass == BACKWARD) {
    for (auto out : outputs) differentiate_norm(*out, C, count);
    backward();
  } else {
    forward();
    for (auto out : outputs) fit_norm(*out, C, count, pass == TRAIN);
  }
}

template <int C>
void run_stem(Pass pass, const float* pictures, const Output& out, int images) {
  run<C, 32>(
      pass, {&out}, images, [&] { Stem<C>::forward(pictures, out, images); },
      [&] { Stem<C>::backward(pictures, out, images); });
}

template <int IN, int OUT, int S, int TILES, bool SKIP, bool POOL>
void run_winograd(Pass pass, const Input& in, const Output& out, int images) {
  run<OUT, S>(
      pass, {&out}, images,
      [&] { Winograd<IN, OUT, S, TILES>::template forward<SKIP, POOL>(in, out, images); },
      [&] { Winograd<OUT, IN, S, TILES>::template backward<SKIP, POOL>(in, out, images); });
}

template <int C, int S>
void run_halving(Pass pass, const Input& in, const Output& wide, const Output& narrow, int images) {
  using Layer = Halving<C, S>;
  run<2 * C, S / 2>(
      pass, {&wide, &narrow}, images, [&] { Layer::forward(in, wide, narrow, images); },
      [&] { Layer::backward(in, wide, narrow, images); });
}

// The sums for a batch norm's backward pass, where no convolution has made them in passing.
template <int C, int S>
void sum_gradient(const Output& out, int images) {
  for (long at = 0; at < long(images) * S * S * C; at += S * S * C)
    add_moments<C>(out.gradient + at, out.passed_on() + at, S * S, out.sums);
}
