// The layers of the CNN at widths 32, 64 and 128, as cnn.py calls them.
#include <array>

#include "passes.h"

extern "C" {

void stem(Pass pass, const float* pictures, const Output* out, int images) {
  run_stem<32>(pass, pictures, *out, images);
}

// `layer` counts the convolutions after the stem.
void convolve(Pass pass, int layer, const Input* in, const Output* out, int images) {
  constexpr std::array LAYERS = {
      run_winograd<32, 32, 32, 16, false, true>,  run_winograd<32, 64, 16, 16, false, false>,
      run_winograd<64, 64, 16, 16, false, true>,  run_winograd<64, 128, 8, 24, false, false>,
      run_winograd<128, 128, 8, 24, false, true>,
  };
  LAYERS[layer](pass, *in, *out, images);
}

void last_gradient_sums(const Output* out, int images) { sum_gradient<128, 4>(*out, images); }
}
