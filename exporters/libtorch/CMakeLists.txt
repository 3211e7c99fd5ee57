cmake_minimum_required(VERSION 3.18)
project(classify CXX)

# Only the CPU libraries: find_package(Torch) would demand a CUDA toolkit wherever torch is a CUDA build.
find_path(TORCH_INCLUDE torch/script.h REQUIRED)
find_library(TORCH_CPU torch_cpu REQUIRED)
find_library(TORCH_C10 c10 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(VIPS REQUIRED IMPORTED_TARGET vips-cpp>=8.12)

add_executable(classify classify.cpp)
target_compile_features(classify PRIVATE cxx_std_20)
target_include_directories(classify SYSTEM PRIVATE ${TORCH_INCLUDE} ${TORCH_INCLUDE}/torch/csrc/api/include)
target_link_libraries(classify PRIVATE ${TORCH_CPU} ${TORCH_C10} nlohmann_json::nlohmann_json PkgConfig::VIPS)
