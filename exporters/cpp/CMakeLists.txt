cmake_minimum_required(VERSION 3.18)
project(classify CXX)

# Found by name, as conda-forge and the official archives lay ONNX Runtime out differently.
find_path(ORT_INCLUDE onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
find_library(ORT_LIBRARY onnxruntime REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(VIPS REQUIRED IMPORTED_TARGET vips-cpp>=8.12)

add_executable(classify classify.cpp)
target_compile_features(classify PRIVATE cxx_std_17)
target_include_directories(classify SYSTEM PRIVATE ${ORT_INCLUDE})
target_link_libraries(classify PRIVATE ${ORT_LIBRARY} nlohmann_json::nlohmann_json PkgConfig::VIPS)

# conda-forge's build needs the newer C++ library that lies beside it.
get_filename_component(ORT_FOLDER ${ORT_LIBRARY} DIRECTORY)
target_link_directories(classify PRIVATE ${ORT_FOLDER})
