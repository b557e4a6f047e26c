// Parses settings on several threads, with iostreams, regex, futures and exceptions.
#include <future>
#include <iomanip>
#include <iostream>
#include <map>
#include <regex>
#include <sstream>

struct BadLine : std::runtime_error {
  using runtime_error::runtime_error;
};

static struct Banner {
  Banner() { std::cout << "start\n"; }
  ~Banner() { std::cout << "end" << std::endl; }
} banner;

static std::pair<std::string, double> parse(const std::string &line) {
  static const std::regex setting(R"(\s*(\w+)\s*=\s*(\S+))");
  thread_local std::smatch match;
  if (!std::regex_match(line, match, setting)) throw BadLine(line);
  return {match[1], std::stod(match[2])};
}

int main() {
  std::istringstream input("width = 1.5\nno value\n depth=2e3\nheight = tall\nangle=-0.25");
  std::vector<std::future<std::pair<std::string, double>>> results;
  for (std::string line; getline(input, line);) results.push_back(std::async(std::launch::async, parse, line));

  std::map<std::string, double> settings;
  for (auto &result : results) try {
    settings.insert(result.get());
  } catch (const BadLine &error) {
    std::cout << "bad line: " << error.what() << '\n';
  } catch (const std::logic_error &error) {
    std::cout << "the library threw: " << error.what() << '\n';
  }
  for (auto &[name, value] : settings) std::cout << std::setw(8) << name << std::fixed << std::setw(14) << value << '\n';

  try {
    std::regex("(unclosed");
  } catch (const std::regex_error &error) {
    std::cout << "bad pattern: " << (error.code() == std::regex_constants::error_paren) << '\n';
  }
}
