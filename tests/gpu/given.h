// The named numbers that Python passes to a kernel. A double holds any address or size exactly.
#pragma once

#include <map>
#include <stdexcept>
#include <string>

#include "core/backend.h"

struct Given {
  std::map<std::string, double> numbers;

  // Becomes the type of whichever field it is assigned to.
  struct Value {
    double number;

    template <class T>
    operator T() const {
      if constexpr (std::is_pointer_v<T>) {
        return reinterpret_cast<T>(uintptr_t(number));
      } else {
        return T(number);
      }
    }
  };

  Value operator[](const std::string& name) const {
    const auto found = numbers.find(name);
    if (found == numbers.end()) throw std::invalid_argument("the harness gave no " + name);
    return {found->second};
  }

  mxop::Output OutputOf(const std::string& name) const {
    using mxop::Request;
    void* data = (*this)[name];
    const bool adds = (*this)[name + "_adds"];
    return {data, !data ? Request::kNull : adds ? Request::kAdd : Request::kWrite};
  }
};
