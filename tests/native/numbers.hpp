#pragma once

#include <random>
#include <vector>

using Numbers = std::vector<float>;

inline Numbers normal(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> draw;
  Numbers numbers(count);
  for (float& number : numbers) number = draw(random);
  return numbers;
}
