# A template for GitLab CI. Include this file, and let a job `extends: .engine`.
#
# The job's image needs Python 3.8 or later with venv, and must run as root or allow namespaces.
.engine:
  variables:
    ENGINE_CACHE_SIZE: 2G
  cache:
    key: engine-$CI_JOB_NAME_SLUG
    paths:
      - .engine-kept
    when: always
  before_script:
    - |
      : "${ENGINE_INSTALL:?set it to what pip installs engine from, such as the address of a wheel}"
      python3 -m venv /tmp/engine-venv
      /tmp/engine-venv/bin/python -m pip install -q --disable-pip-version-check --no-deps -- "$ENGINE_INSTALL"
      mkdir -p /tmp/engine-venv/path && ln -sf ../bin/engine /tmp/engine-venv/path/engine
      export PATH="/tmp/engine-venv/path:$PATH"
    - |
      # GitLab keeps only folders of the project, so git must ignore this one.
      kept="$CI_PROJECT_DIR/.engine-kept"
      mkdir -p "$kept/cache" && echo '*' > "$kept/.gitignore"
      if [ -z "${ENGINE_CACHE-}" ]; then
        if [ -z "${ENGINE_SECRET_KEY-}" ]; then
          [ -s "$kept/key" ] || engine key generate "$kept/key" > /dev/null
          ENGINE_SECRET_KEY=$(cat "$kept/key")
        fi
        export ENGINE_CACHE="$kept/cache" ENGINE_PUSH=1 ENGINE_SECRET_KEY
      fi
  script:
    - engine realize
  after_script:
    - /tmp/engine-venv/bin/engine gc --shared "$CI_PROJECT_DIR/.engine-kept/cache" --max-size "$ENGINE_CACHE_SIZE"
