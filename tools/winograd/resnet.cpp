// The layers of ResNet-20 at widths 16, 32 and 64, as resnet.py calls them.
#include "passes.h"

template <int C, int S, int TILES>
static void run_branch(Pass pass, const Input& in, const Output& out, int images) {
  if (in.skip)
    run_winograd<C, C, S, TILES, true, false>(pass, in, out, images);
  else
    run_winograd<C, C, S, TILES, false, false>(pass, in, out, images);
}

extern "C" {

void stem(Pass pass, const float* pictures, const Output* out, int images) {
  run_stem<16>(pass, pictures, *out, images);
}

void convolve(Pass pass, int channels, const Input* in, const Output* out, int images) {
  if (channels == 16) run_branch<16, 32, 16>(pass, *in, *out, images);
  if (channels == 32) run_branch<32, 16, 16>(pass, *in, *out, images);
  if (channels == 64) run_branch<64, 8, 24>(pass, *in, *out, images);
}

void halve(Pass pass, int channels, const Input* in, const Output* wide, const Output* narrow,
           int images) {
  (channels == 16 ? run_halving<16, 32> : run_halving<32, 16>)(pass, *in, *wide, *narrow, images);
}

void gradient_sums(int channels, const Output* out, int images) {
  (channels == 32 ? sum_gradient<32, 16> : sum_gradient<64, 8>)(*out, images);
}
}
