# Copy this to .github/workflows/, and run-task.sh to .github/. Push an image built from
# deploy/Dockerfile, with your toolchains added, and name it in the variable FUSE_IMAGE.
name: fuse task
on:
  workflow_dispatch:
    inputs:
      task:
        description: What fuse should do
        required: true
permissions:
  contents: read
jobs:
  task:
    runs-on: ubuntu-24.04
    container:
      image: ${{ vars.FUSE_IMAGE }}
      # The runner mounts its folders for root.
      options: --user root
    steps:
      - uses: actions/checkout@v4
        with:
          # Commands can read .git/config at this level, so no token may stay there.
          persist-credentials: false
      # The sandbox takes root's power over other users' files away.
      - run: chown -R root . "$HOME"
      - run: sh .github/run-task.sh "$RUNNER_TEMP/fuse" "$TASK" --provider anthropic
        env:
          TASK: ${{ inputs.task }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: fuse-review
          path: ${{ runner.temp }}/fuse
