// Answer photos with a voltakit TorchScript file, on libtorch. Loading such a file runs the code in it.
#include <torch/script.h>

#include <stdexcept>

#include "app.hpp"

class Classifier {
 public:
  explicit Classifier(const std::string& model) : module_(torch::jit::load(model, torch::kCPU, extra_files_)) {}

  std::string metadata() const {
    const std::string& json = extra_files_.at("voltakit.json");
    if (json.empty()) throw std::runtime_error("not a voltakit model");
    return json;
  }

  Answer operator()(Photo photo) {
    const c10::InferenceMode no_gradients;
    const auto image = torch::from_blob(photo.rgb.data(), {1, photo.height, photo.width, 3}, torch::kUInt8);
    const auto out = module_.forward({image}).toGenericDict();
    return {values<float>(out.at("probabilities")), values<int32_t>(out.at("label"))[0],
            values<float>(out.at("confidence"))[0], values<float>(out.at("ood_score"))[0],
            values<bool>(out.at("is_unknown"))[0],  values<bool>(out.at("prediction_set")),
            values<bool>(out.at("is_accepted"))[0]};
  }

 private:
  template <class T>
  static std::vector<T> values(const torch::IValue& output) {
    const auto tensor = output.toTensor().contiguous();
    return std::vector<T>(tensor.data_ptr<T>(), tensor.data_ptr<T>() + tensor.numel());
  }

  torch::jit::ExtraFilesMap extra_files_{{"voltakit.json", ""}};  // loading fills it in
  torch::jit::Module module_;
};

int main(int argc, char** argv) { return run_app<Classifier>(argc, argv); }
