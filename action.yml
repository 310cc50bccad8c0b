name: engine
description: Installs engine, runs it, and keeps its cache from one run to the next.

inputs:
  run:
    description: The commands to run, in bash, with `engine` on the PATH.
    default: engine realize
  working-directory:
    description: Where to run them.
    default: .
  install:
    description: What pip installs engine from, such as a wheel's path or address. By default it is compiled from the action's own source, once.
    default: ""
  cache:
    description: Whether to keep results and single compiles in the repository's cache.
    default: "true"
  cache-name:
    description: Jobs with the same name share a cache. Give each job of a matrix its own.
    default: ${{ github.job }}
  cache-size:
    description: The most that one cache may hold.
    default: 2G

runs:
  using: composite
  steps:
    - id: place
      name: Choose the cache's place
      shell: bash
      env:
        CACHE_NAME: ${{ inputs.cache-name }}
      run: '"$GITHUB_ACTION_PATH/ci/action" place'
    - name: Restore the cache
      if: inputs.cache == 'true'
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.place.outputs.folder }}
        key: ${{ steps.place.outputs.key }}
        restore-keys: ${{ steps.place.outputs.start }}
    - id: install
      name: Install engine
      shell: bash
      env:
        INSTALL: ${{ inputs.install }}
      run: '"$GITHUB_ACTION_PATH/ci/action" install'
    - name: Run engine
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        COMMANDS: ${{ inputs.run }}
        KEEPS_CACHE: ${{ inputs.cache }}
      run: '"$GITHUB_ACTION_PATH/ci/action" run'
    - name: Cut the cache to its size
      if: always() && inputs.cache == 'true' && steps.install.outcome == 'success'
      shell: bash
      env:
        CACHE_SIZE: ${{ inputs.cache-size }}
      run: '"$GITHUB_ACTION_PATH/ci/action" trim'
    - name: Save the cache
      if: always() && inputs.cache == 'true' && steps.install.outcome == 'success'
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.place.outputs.folder }}
        key: ${{ steps.place.outputs.key }}
