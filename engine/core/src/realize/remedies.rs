//! Where to get what a stage has missed, if no file of this machine will do.

use engine_sandbox::sought::Sought;

/// Each conda package, and the words by which builds know it: a header's name or folder, a library, a package of
/// pkg-config or CMake, or a program. Any other is likely to have a name like its word.
const PACKAGES: &[(&str, &str)] = &[
    ("bzip2", "bzlib bz2"),
    ("cairo", "cairo"),
    ("eigen", "eigen eigen3"),
    ("expat", "expat"),
    ("fftw", "fftw3 fftw3f"),
    ("freetype", "ft2build freetype freetype2"),
    ("geos", "geos_c geos geos-config"),
    ("gmp", "gmp gmpxx"),
    ("gsl", "gsl gsl-config"),
    ("hdf5", "hdf5 h5public"),
    ("icu", "unicode icuuc icu-uc icu-config"),
    ("krb5", "krb5 gssapi krb5-config"),
    ("libboost-devel", "boost"),
    ("libcrc32c", "crc32c"),
    ("libcurl", "curl curl-config"),
    ("libffi", "ffi"),
    ("libgdal", "gdal gdal-config"),
    ("libjpeg-turbo", "jpeglib jpeg turbojpeg"),
    ("liblzma-devel", "lzma"),
    ("libpng", "png"),
    ("libpq", "pq-fe pq pg_config postgresql"),
    ("libprotobuf", "protobuf protoc"),
    ("libsodium", "sodium"),
    ("libtiff", "tiff tiffio"),
    ("libuv", "uv"),
    ("libwebp", "webp"),
    ("libxcrypt", "crypt"),
    ("libxml2-devel", "xml xml2 xml-2.0 xml2-config"),
    ("libxslt", "xslt xslt-config"),
    ("lz4-c", "lz4 lz4frame"),
    ("mpfr", "mpfr"),
    ("mysql-devel", "mysql mysqlclient mysql_config"),
    ("ncurses", "curses ncurses tinfo"),
    ("openblas", "cblas openblas blas lapack"),
    ("openldap", "ldap lber"),
    ("openmpi", "mpi mpicc"),
    ("openssl", "openssl ssl crypto"),
    ("pcre2", "pcre2 pcre2-8"),
    ("readline", "readline"),
    ("rust", "cargo rustc"),
    ("snappy", "snappy snappy-c"),
    ("sqlite", "sqlite3"),
    ("unixodbc", "sql odbc odbc_config"),
    ("yaml", "yaml yaml-0.1"),
    ("zeromq", "zmq"),
    ("zlib", "zlib z"),
    ("zstd", "zstd"),
];

/// The same for what `cuda_tools` brings.
const CUDA: &str =
    "nvcc cuda cudart cuda_runtime cuda_runtime_api cuda_fp16 cuda_bf16 device_launch_parameters thrust cub";
const CUDA_LIBRARIES: [&str; 6] = ["cublas", "cufft", "curand", "cusolver", "cusparse", "nvjpeg"];

/// `ssl` of `libssl`, `openssl` of `openssl/ssl.h`, and `yaml` of `yaml.h`.
fn word(name: &str) -> String {
    let first = name.split('/').next().unwrap_or(name).to_lowercase();
    let stem = first.strip_suffix(".h").or(first.strip_suffix(".hpp")).unwrap_or(&first);
    stem.strip_prefix("lib").unwrap_or(stem).to_owned()
}

/// What to write for a part of the CUDA toolkit.
pub(super) fn cuda(sought: &Sought) -> Option<String> {
    let word = word(sought.name());
    match CUDA_LIBRARIES.iter().find(|it| word.starts_with(*it)) {
        Some(library) => Some(format!("cuda_tools(conda = [\"lib{library}-dev\"])")),
        None => CUDA.split(' ').any(|it| it == word).then(|| "cuda_tools()".to_owned()),
    }
}

/// How to add the conda package of `name` to the stage, whose toolchain with conda packages is `pinned`.
pub(super) fn conda(name: &str, pinned: Option<&str>) -> String {
    let (word, known) = (word(name), conda_package(name));
    let package = known.unwrap_or(&word);
    let how = match pinned {
        Some(tools) => format!("add {package:?} to `conda` in `{tools}`"),
        None => format!("add pinned_tools(\"libraries\", conda = [{package:?}]) to `tools`"),
    };
    if known.is_some() {
        how
    } else {
        format!("{how}, if that is its name on conda-forge; it may be \"lib{word}\"")
    }
}

/// That of a header, a library, a package of pkg-config or a program, if it is known.
pub fn conda_package(name: &str) -> Option<&'static str> {
    let word = word(name);
    PACKAGES.iter().find(|(_, words)| words.split(' ').any(|it| it == word)).map(|(package, _)| *package)
}
