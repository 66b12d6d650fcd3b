// Only an action in JavaScript can have a step after the job. The work is in `run`.
const { spawnSync } = require("node:child_process");

const { status } = spawnSync("bash", [`${__dirname}/run`], { stdio: "inherit" });
process.exitCode = status ?? 1;
