// Starts "reprise dap", which does all the rest.
"use strict";
const vscode = require("vscode");

/** @param {vscode.ExtensionContext} context */
exports.activate = context => {
  /** @param {string} motion @returns {vscode.Disposable} */
  const stepBack = motion => vscode.commands.registerCommand(`reprise.back${motion}`, () =>
    vscode.debug.activeDebugSession?.customRequest("evaluate", { expression: `.back ${motion.toLowerCase()}`, context: "repl" }));

  context.subscriptions.push(
    vscode.debug.registerDebugAdapterDescriptorFactory("reprise", {
      createDebugAdapterDescriptor: session => new vscode.DebugAdapterExecutable(
        vscode.workspace.getConfiguration("reprise").get("path", "reprise"), ["dap"], { cwd: session.workspaceFolder?.uri.fsPath }),
    }),
    // Without a launch.json, F5 opens the latest recording.
    vscode.debug.registerDebugConfigurationProvider("reprise", {
      resolveDebugConfiguration: (_, given) => (given.type ? given : { type: "reprise", request: "launch", name: "Debug the latest recording" }),
    }),
    stepBack("Into"), stepBack("Out"));
};
