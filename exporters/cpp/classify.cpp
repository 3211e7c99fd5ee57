// Answer photos with a voltakit model, on ONNX Runtime.
#include <onnxruntime_cxx_api.h>

#include <array>
#include <filesystem>
#include <stdexcept>

#include "app.hpp"

class Classifier {
 public:
  explicit Classifier(const std::filesystem::path& model) : session_(env_, model.c_str(), Ort::SessionOptions{}) {}

  std::string metadata() const {
    Ort::AllocatorWithDefaultOptions allocator;
    const auto json = session_.GetModelMetadata().LookupCustomMetadataMapAllocated("voltakit", allocator);
    if (!json) throw std::runtime_error("not a voltakit model");
    return json.get();
  }

  Answer operator()(Photo photo) {
    const std::array<int64_t, 4> shape{1, photo.height, photo.width, 3};
    const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    const auto image = Ort::Value::CreateTensor(memory, photo.rgb.data(), photo.rgb.size(), shape.data(), shape.size());

    const char* input = "image";
    const std::array names{"probabilities", "label", "confidence", "ood_score",
                           "is_unknown", "prediction_set", "is_accepted"};
    const auto out = session_.Run(Ort::RunOptions{}, &input, &image, 1, names.data(), names.size());
    return {values<float>(out[0]),    values<int32_t>(out[1])[0], values<float>(out[2])[0],
            values<float>(out[3])[0], values<bool>(out[4])[0],    values<bool>(out[5]),
            values<bool>(out[6])[0]};
  }

 private:
  template <class T>
  static std::vector<T> values(const Ort::Value& tensor) {
    const T* first = tensor.GetTensorData<T>();
    return std::vector<T>(first, first + tensor.GetTensorTypeAndShapeInfo().GetElementCount());
  }

  Ort::Env env_{ORT_LOGGING_LEVEL_ERROR};
  Ort::Session session_;
};

int main(int argc, char** argv) {
  g_setenv("ORT_DISABLE_TELEMETRY", "1", false);  // only works before ONNX Runtime starts
  return run_app<Classifier>(argc, argv);
}
