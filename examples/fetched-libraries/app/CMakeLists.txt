cmake_minimum_required(VERSION 3.24)
project(app C)

include(FetchContent)
FetchContent_Declare(greeting URL ${SITE}/greeting/greeting-1.0.tar.gz)
FetchContent_Declare(answer GIT_REPOSITORY ${SITE}/answer.git GIT_TAG v1.0 GIT_SHALLOW TRUE)
FetchContent_MakeAvailable(greeting answer)

add_executable(app main.c)
target_link_libraries(app PRIVATE greeting answer)
install(TARGETS app)
