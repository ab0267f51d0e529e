// Saves and loads weights under names that no code page of Windows holds.
#include <model/model.h>

#include "../require.h"

int main(void) {
  model_weights weights;
  require(model_weights_load(WEIGHTS, &weights));
  require(model_weights_save("größe 重み/replaced ω.safetensors", &weights));
  model_weights_free(&weights);
  require(model_weights_load("größe 重み/replaced ω.safetensors", &weights));
  require(model_weights_save("größe 重み/new ω.safetensors", &weights));
  puts(model_weights_save("absent/重み.safetensors", &weights).message);
  model_weights_free(&weights);
  puts(model_weights_load("größe 重み/absent.safetensors", &weights).message);
  return 0;
}
