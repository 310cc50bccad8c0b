// Uses the parts of the C++ library that are newer than manylinux_2_28's.
#include <atomic>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <future>
#include <iomanip>
#include <iostream>
#include <memory_resource>
#include <random>
#include <regex>
#include <sstream>
#include <thread>
#include <format>

extern "C" const char *modern() {
    static std::string said;
    std::ostringstream out;
    out << std::setw(5) << 42 << ' ' << 1.5;
    std::stringstream both;
    int number = 0;
    both << "7";
    both >> number;
    char digits[32];
    out << ' ' << number << ' ' << std::string(digits, std::to_chars(digits, digits + 32, 0.1).ptr);
    try {
        (void)std::filesystem::file_size("/no/such/file");
    } catch (const std::system_error &error) {
        out << ' ' << (error.code() == std::errc::no_such_file_or_directory);
    }
    for (auto &entry : std::filesystem::directory_iterator("/")) number += entry.path().filename() == "proc";
    std::exception_ptr kept;
    std::thread([&] { try { throw std::out_of_range("far"); } catch (...) { kept = std::current_exception(); } }).join();
    try { std::rethrow_exception(kept); } catch (const std::exception &error) { out << ' ' << error.what(); }
    std::mutex mutex;
    std::condition_variable changed;
    bool is_done = false;
    auto later = std::async(std::launch::async, [&] { std::lock_guard held(mutex); is_done = true; changed.notify_one(); return 3; });
    { std::unique_lock held(mutex); changed.wait(held, [&] { return is_done; }); }
    later.wait_for(std::chrono::seconds(5));
    std::pmr::unsynchronized_pool_resource pool;
    std::pmr::vector<int> list({1, 2, 3}, &pool);
    std::tm day{};
    std::istringstream("2020-02-03") >> std::get_time(&day, "%Y-%m-%d");
    std::random_device()();
    out << ' ' << number << later.get() << list.size() << day.tm_mday << std::regex_match("ab", std::regex("a+b"));
    out << std::format("{:.2f}", 2.5);
    std::cout << "printed " << std::flush;
    return (said = out.str()).c_str();
}
void fail() { throw std::filesystem::filesystem_error("thrown", "a", std::make_error_code(std::errc::io_error)); }
std::pmr::memory_resource *resource() { return std::pmr::get_default_resource(); }
