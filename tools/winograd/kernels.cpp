// The layers of ResNet-20 at widths 16, 32 and 64, as resnet.py calls them.
#include "direct.h"
#include "winograd.h"

enum Pass { EVALUATE, TRAIN, BACKWARD };

// Maps halve in side as their channels double, from 32×32×16.
static int pixels(int channels) { return (512 / channels) * (512 / channels); }

// Runs a convolution together with the batch norms of its outputs.
template <class Forward, class Backward>
static void run(Pass pass, std::initializer_list<const Output*> outputs, int channels, int images,
                Forward forward, Backward backward) {
  double count = double(images) * pixels(channels);
  if (pass == BACKWARD) {
    for (auto out : outputs) differentiate_norm(*out, channels, count);
    backward();
  } else {
    forward();
    for (auto out : outputs) fit_norm(*out, channels, count, pass == TRAIN);
  }
}

template <int C, int TILES>
static void run_winograd(Pass pass, const Input& in, const Output& out, int images) {
  using Layer = Winograd<C, 512 / C, TILES>;
  auto forward = in.skip ? Layer::template forward<true> : Layer::template forward<false>;
  auto backward = in.skip ? Layer::template backward<true> : Layer::template backward<false>;
  run(
      pass, {&out}, C, images, [&] { forward(in, out, images); },
      [&] { backward(in, out, images); });
}

template <int C>
static void run_halving(Pass pass, const Input& in, const Output& wide, const Output& narrow,
                        int images) {
  using Layer = Halving<C, 512 / C>;
  run(
      pass, {&wide, &narrow}, 2 * C, images, [&] { Layer::forward(in, wide, narrow, images); },
      [&] { Layer::backward(in, wide, narrow, images); });
}

extern "C" {

void stem(Pass pass, const float* pictures, const Output* out, int images) {
  run(
      pass, {out}, 16, images, [&] { Stem<16>::forward(pictures, *out, images); },
      [&] { Stem<16>::backward(pictures, *out, images); });
}

void convolve(Pass pass, int channels, const Input* in, const Output* out, int images) {
  if (channels == 16)
    run_winograd<16, 16>(pass, *in, *out, images);
  else if (channels == 32)
    run_winograd<32, 16>(pass, *in, *out, images);
  else
    run_winograd<64, 24>(pass, *in, *out, images);
}

void halve(Pass pass, int channels, const Input* in, const Output* wide, const Output* narrow,
           int images) {
  (channels == 16 ? run_halving<16> : run_halving<32>)(pass, *in, *wide, *narrow, images);
}

// The sums for a batch norm's backward pass, where no convolution has made them in passing.
void gradient_sums(int channels, const Output* out, int images) {
  auto add = channels == 32 ? add_moments<32> : add_moments<64>;
  long image = pixels(channels) * channels;
  for (int i = 0; i < images; i++)
    add(out->gradient + i * image, out->values + i * image, pixels(channels), out->sums);
}
}
