//===- Arrays.cpp - Arguments from files, results to files ----------------===//

#include "Run.h"
#include "ccl/Support/Shape.h"

#include <nlohmann/json.hpp>
#include <set>

using namespace cclrt;
using namespace cclrun;
using nlohmann::json;

static constexpr std::string_view kRank = "{rank}";

static std::string replaceRank(std::string path, int rank) {
  for (size_t at = 0; (at = path.find(kRank, at)) != std::string::npos;)
    path.replace(at, kRank.size(), std::to_string(rank));
  return path;
}

static bool isSafetensors(std::string_view path) {
  return path.ends_with(".safetensors");
}

/// A leaf's name is its path joined with dots.
static void appendNames(const json &tree, const std::string &path, bool isRoot,
                        std::vector<std::string> &names) {
  if (tree.is_string())
    names.push_back(path);
  if (tree.is_object())
    for (const auto &child : tree.front().items())
      appendNames(child.value(),
                  isRoot ? child.key() : path + "." + child.key(), false,
                  names);
}

Signature::Signature(const char *trees, std::span<const cclrt_leaf> leaves)
    : leaves(leaves) {
  for (const json &tree : json::parse(trees)) {
    appendNames(tree, "tensor", true, names.emplace_back());
    treeFlags.push_back(!tree.is_string());
  }
}

void Signature::checkFiles(std::span<const std::string> paths,
                           std::string_view flag,
                           const cclrt_entry &entry) const {
  if (paths.size() != size())
    fail("{}: expected {} {} files for @{}, got {}", entry.location, size(),
         flag, entry.name, paths.size());
  for (size_t index = 0; index < size(); ++index) {
    if (!isSafetensors(paths[index]) &&
        (isTree(index) || !paths[index].ends_with(".npy")))
      fail("{}: expected {} {} of @{} to be a {}.safetensors file, got {}",
           entry.location, flag, index, entry.name,
           isTree(index) ? "" : ".npy or ", paths[index]);
    std::set<std::string_view> seen;
    for (const std::string &name : names[index])
      if (!seen.insert(name).second)
        fail("{}: two leaves of @{} would both be named '{}' in {}",
             entry.location, entry.name, name, paths[index]);
  }
}

static void checkFits(const StoredArray &array, const cclrt_leaf &leaf,
                      const std::string &role) {
  ShapeRef expected(leaf.shape, leaf.ndim);
  auto allows = [](int64_t extent, int64_t actual) {
    return extent == kDynamic || extent == actual;
  };
  if (!array.holds(leaf.type) ||
      !std::ranges::equal(expected, array.shape, allows))
    fail("{}: expected {} to be {}, got {}", array.path, role,
         formatShape(expected, nameOf(leaf.type)),
         formatShape(array.shape,
                     array.isOpaque ? "raw bytes" : nameOf(array.type)));
}

std::vector<StoredArray> Signature::open(std::span<const std::string> paths,
                                         int rank,
                                         const cclrt_entry &entry) const {
  std::vector<StoredArray> arrays;
  for (size_t index = 0; index < size(); ++index) {
    std::string path = replaceRank(paths[index], rank);
    std::string role = fmt::format("argument {} of @{} ({})", index, entry.name,
                                   entry.location);
    auto take = [&](const StoredArray &array, const std::string &description) {
      checkFits(array, leaves[arrays.size()], description);
      arrays.push_back(array);
    };
    if (!isSafetensors(path)) {
      take(openNpy(path), role);
      continue;
    }
    std::map<std::string, StoredArray> stored = openSafetensors(path);
    if (!isTree(index)) {
      if (stored.size() != 1)
        fail("{}: expected one tensor for {}, got {}", path, role,
             stored.size());
      take(stored.begin()->second, role);
      continue;
    }
    for (const std::string &name : names[index]) {
      auto found = stored.extract(name);
      if (!found)
        fail("{}: expected a tensor '{}' for {}, got none of that name", path,
             name, role);
      take(found.mapped(), fmt::format("'{}' in {}", name, role));
    }
    if (!stored.empty())
      fail("{}: expected only the leaves of {}, got '{}' too", path, role,
           stored.begin()->first);
  }
  return arrays;
}

void Signature::write(std::span<const std::string> paths, int rank,
                      std::span<const ArrayView> arrays) const {
  for (size_t index = 0; index < paths.size(); ++index) {
    std::span<const ArrayView> own = arrays.first(names[index].size());
    arrays = arrays.subspan(own.size());
    if (rank != 0 && paths[index].find(kRank) == std::string::npos)
      continue;
    std::string path = replaceRank(paths[index], rank);
    if (!isSafetensors(path)) {
      writeNpy(path, own.front());
      continue;
    }
    std::map<std::string, ArrayView> named;
    for (size_t leaf = 0; leaf < own.size(); ++leaf)
      named.emplace(names[index][leaf], own[leaf]);
    writeSafetensors(path, named);
  }
}
