name: Retake
description: Record a command, and report on and upload the traces of what fails or hangs
branding:
  icon: rewind
  color: purple

inputs:
  run:
    description: The commands to run, in bash
    required: true
  wrap:
    description: >-
      Whether to record the commands as a whole. Give false if they put `record` in front of each
      test themselves.
    default: "true"
  record-options:
    description: More options for `record --keep failed`, split at white space
    default: ""
  working-directory:
    description: Where to run the commands
    default: .
  explain:
    description: >-
      For how many seconds to look for the cause of each failure, as `replay explain` does, or 0
      not to
    default: "60"
  sources:
    description: Whether to pack the source files too
    default: "false"
  encrypt-to:
    description: An age or SSH public key, to which the uploaded traces are encrypted
    default: ""
  artifact-name:
    description: The name of the upload, which must differ between the jobs of a run
    default: retake-${{ github.job }}-${{ strategy.job-index }}
  retention-days:
    description: How long the upload is kept
    default: "7"

outputs:
  status:
    description: The exit status of the commands
    value: ${{ steps.run.outputs.status }}
  kept:
    description: How many traces were packed
    value: ${{ steps.pack.outputs.kept }}

# Inputs reach the scripts as variables. One that is pasted into a script could rewrite it.
runs:
  using: composite
  steps:
    - name: Install Retake
      id: install
      shell: bash
      run: |
        root=$RUNNER_TEMP/retake
        if [ ! -x "$root/bin/replay" ]; then
          # The job's own toolchain file, settings and flags are meant for its own code.
          cd "$GITHUB_ACTION_PATH"
          unset RUSTFLAGS CARGO_ENCODED_RUSTFLAGS CARGO_BUILD_TARGET CARGO_TARGET_DIR
          scripts/set-up build
          cargo install --locked --path debugger-cli --root "$root"
        fi
        echo "$root/bin" >> "$GITHUB_PATH"
        echo "folder=$(mktemp -d "$RUNNER_TEMP/retake-XXXXXX")" >> "$GITHUB_OUTPUT"

    - name: Run
      id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        RETAKE_DIR: ${{ steps.install.outputs.folder }}/traces
        RETAKE_RUN: ${{ inputs.run }}
        RETAKE_WRAP: ${{ inputs.wrap }}
        RETAKE_RECORD_OPTIONS: ${{ inputs.record-options }}
      run: |
        command=(bash --noprofile --norc -eo pipefail -c "$RETAKE_RUN")
        case $RETAKE_WRAP in
          true)
            read -r -d '' -a options <<< "$RETAKE_RECORD_OPTIONS" || true
            command=(record --keep failed "${options[@]}" -- "${command[@]}")
            ;;
          false) ;;
          *)
            echo "::error::The input wrap must be true or false."
            exit 2
            ;;
        esac
        status=0
        "${command[@]}" || status=$?
        echo "status=$status" >> "$GITHUB_OUTPUT"
        exit "$status"

    # The rest runs whatever the result, since a flake that is retried ends as a pass, and it never
    # changes that result.
    - name: Report
      if: always() && steps.install.outcome == 'success'
      continue-on-error: true
      shell: bash
      env:
        FOLDER: ${{ steps.install.outputs.folder }}
        EXPLAIN: ${{ inputs.explain }}
      run: |
        options=(--github)
        if [ "$EXPLAIN" != 0 ]; then options+=("--explain=$EXPLAIN"); fi
        replay report "${options[@]}" "$FOLDER/traces/"

    - name: Pack
      id: pack
      if: always() && steps.install.outcome == 'success'
      continue-on-error: true
      shell: bash
      env:
        FOLDER: ${{ steps.install.outputs.folder }}
        SOURCES: ${{ inputs.sources }}
        KEY: ${{ inputs.encrypt-to }}
      run: |
        options=()
        if [ "$SOURCES" = true ]; then options+=(--sources); fi
        if [ -n "$KEY" ]; then options+=("--encrypt-to=$KEY"); fi
        mkdir "$FOLDER/packed"
        status=0
        replay pack "${options[@]}" -o "$FOLDER/packed/" "$FOLDER/traces/" || status=$?
        shopt -s nullglob
        packed=("$FOLDER"/packed/*)
        echo "kept=${#packed[@]}" >> "$GITHUB_OUTPUT"
        if [ "${#packed[@]}" != 0 ]; then
          printf '\n%s\n' "Each trace is in this run's artifacts, as NAME.retake. Give that file to replay in place of the path above." >> "$GITHUB_STEP_SUMMARY"
        fi
        exit "$status"

    - name: Upload
      if: always() && steps.install.outcome == 'success'
      continue-on-error: true
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact-name }}
        path: ${{ steps.install.outputs.folder }}/packed
        if-no-files-found: ignore
        retention-days: ${{ inputs.retention-days }}
        compression-level: 0
