// The body of each format's fuzzer: any bytes are refused, or give data that
// can be read.

#ifndef TDICT_TESTS_FUZZ_FORMATS_H_
#define TDICT_TESTS_FUZZ_FORMATS_H_

#include <string_view>

namespace tdict::fuzz {

// The input is the whole file.
void Consolidated(std::string_view input);
void Archive(std::string_view input);
void Safetensors(std::string_view input);
void Numpy(std::string_view input);
void TorchFile(std::string_view input);

// The input is a zip file, or the metadata of one node, a zero byte, and what
// its first chunk holds.
void Zarr(std::string_view input);

// The input is the meta.json of a directory that has the files of a saved dict.
void Directory(std::string_view input);

}  // namespace tdict::fuzz

#endif  // TDICT_TESTS_FUZZ_FORMATS_H_
