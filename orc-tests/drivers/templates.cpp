// Counts and ranks words, once for each of several number types, through the standard templates.
#include <algorithm>
#include <deque>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <numeric>
#include <regex>
#include <set>
#include <sstream>
#include <unordered_map>
#include <variant>

using Token = std::variant<long, std::string>;

static std::vector<Token> tokens(const std::string &text) {
  static const std::regex pattern("([0-9]+)|([a-z]+)");
  std::vector<Token> all;
  for (std::sregex_iterator match(text.begin(), text.end(), pattern), end; match != end; ++match)
    all.push_back((*match)[1].matched ? Token(std::stol(match->str())) : Token(match->str()));
  return all;
}

template <class Count> static std::string rank(const std::vector<Token> &all) {
  std::unordered_map<std::string, Count> counts;
  std::multiset<Count> numbers;
  for (const Token &token : all)
    std::visit([&](const auto &value) {
      if constexpr (std::is_same_v<decltype(value), const long &>) numbers.insert(Count(value % 100));
      else counts[value] += Count(1);
    }, token);
  std::map<std::string, Count> ordered(counts.begin(), counts.end());
  std::deque<std::pair<std::string, Count>> ranking(ordered.begin(), ordered.end());
  std::stable_sort(ranking.begin(), ranking.end(), [](auto &a, auto &b) { return a.second > b.second; });
  auto out = std::make_shared<std::ostringstream>();
  std::function<void(size_t)> show = [&](size_t place) { *out << ranking.at(place).first << '=' << +ranking.at(place).second << ' '; };
  try {
    for (size_t place = 0;; place++) show(place);
  } catch (const std::out_of_range &) {
    *out << std::accumulate(numbers.begin(), numbers.end(), 0.0);
  }
  return out->str();
}

template <class... Counts> static void rank_as_each(const std::vector<Token> &all) { ((std::cout << rank<Counts>(all) << '\n'), ...); }

int main(int, char **) {
  std::string text;
  for (int n = 0; n < 100; n++) text += std::to_string(n * n) + ' ' + std::string(1 + n % 3, 'a' + n * n % 7) + ' ';
  rank_as_each<char, unsigned char, short, unsigned short, int, unsigned, long, unsigned long, float, double>(tokens(text));
}
