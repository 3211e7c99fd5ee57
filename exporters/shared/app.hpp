// What the two C++ kits share: decoding a photo, and the command line around a classifier.
#pragma once

#include <cstdint>
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>
#include <vips/vips8>

struct Photo {
  int64_t height, width;
  std::vector<uint8_t> rgb;
};

// Upright 8-bit RGB, with transparency on white.
inline Photo read_photo(const char* path) {
  using vips::VImage;
  VImage image = VImage::new_from_file(path, VImage::option()->set("fail_on", VIPS_FAIL_ON_TRUNCATED));
  image = image.autorot().colourspace(VIPS_INTERPRETATION_sRGB);
  if (image.has_alpha()) image = image.flatten(VImage::option()->set("background", 255.0));
  image = image.cast(VIPS_FORMAT_UCHAR).copy_memory();
  const auto* pixels = static_cast<const uint8_t*>(image.data());
  return {image.height(), image.width(), {pixels, pixels + VIPS_IMAGE_SIZEOF_IMAGE(image.get_image())}};
}

// The model's outputs for one photo.
struct Answer {
  std::vector<float> probabilities;
  int32_t label;
  float confidence, ood_score;
  bool is_unknown;
  std::vector<bool> prediction_set;
  bool is_accepted;
};

inline nlohmann::ordered_json describe(const char* input, const Answer& answer, const std::vector<std::string>& classes) {
  auto probabilities = nlohmann::ordered_json::object();
  std::vector<std::string> prediction_set;
  for (size_t index = 0; index < classes.size(); ++index) {
    probabilities[classes[index]] = answer.probabilities.at(index);
    if (answer.prediction_set.at(index)) prediction_set.push_back(classes[index]);
  }
  return {{"input", input},
          {"label", classes.at(answer.label)},
          {"confidence", answer.confidence},
          {"probabilities", probabilities},
          {"ood_score", answer.ood_score},
          {"is_unknown", answer.is_unknown},
          {"prediction_set", prediction_set},
          {"is_accepted", answer.is_accepted}};
}

// classify MODEL PHOTO...: prints one JSON object for each photo.
template <class Classifier>
int run_app(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "Usage: classify MODEL PHOTO...\n";
    return 1;
  }
  if (VIPS_INIT(argv[0])) vips_error_exit(nullptr);
  int current = 1;
  try {
    Classifier classifier(argv[current]);
    const std::vector<std::string> classes = nlohmann::json::parse(classifier.metadata()).at("classes");
    for (++current; current < argc; ++current) {
      std::cout << describe(argv[current], classifier(read_photo(argv[current])), classes) << '\n';
    }
  } catch (const std::exception& error) {
    std::cerr << "Error: " << argv[current] << ": " << error.what() << '\n';
    return 1;
  }
  return 0;
}
