site = option("site", "http://127.0.0.1:8000", help = "where `publish` serves the two libraries")

default = cmake(
    name = "app",
    src = source("app"),
    tools = [host_tools("cc", "cmake", "ninja", "git")],
    defines = {"SITE": site},
    downloads = [site + "/greeting", site + "/answer"],
)
