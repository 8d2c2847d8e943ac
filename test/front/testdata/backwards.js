// Finds a corrupted pointer backwards, as a person would, through VS Code's own test client.
// Usage: node backwards.js REPRISE CONFIGURATION. It prints the debug console, and where it ends up.
"use strict";
const assert = require("node:assert/strict");
const { DebugClient } = require("@vscode/debugadapter-testsupport");

const [reprise, configuration] = process.argv.slice(2);
const client = new DebugClient(reprise, "dap", "reprise");
client.defaultTimeout = 600000; // The test has the deadline.

/** @param {Promise<unknown>} request @returns {Promise<any>} The body of the stopped event that follows. */
async function stopAfter(request) {
  const [event] = await Promise.all([client.waitForEvent("stopped"), request]);
  return event.body;
}

/** @param {number} threadId @returns {Promise<any>} The frame that an editor would select. */
async function shownFrame(threadId) {
  const { body } = await client.stackTraceRequest({ threadId });
  return body.stackFrames.find(frame => frame.source && frame.source.presentationHint !== "deemphasize");
}

/** @param {number} variablesReference @param {string} name @returns {Promise<any>} */
async function child(variablesReference, name) {
  const { body } = await client.variablesRequest({ variablesReference });
  return body.variables.find(variable => variable.name === name) ?? assert.fail(`no ${name} in ${JSON.stringify(body)}`);
}

async function main() {
  await client.start();
  client.on("output", event => process.stdout.write(event.body.output));
  assert.ok((await client.initializeRequest()).body.supportsStepBack);
  await Promise.all([client.waitForEvent("initialized"), client.launchRequest(JSON.parse(configuration))]);
  const { reason, threadId } = await stopAfter(client.configurationDoneRequest());
  assert.equal(reason, "exception");
  const crash = await shownFrame(threadId);
  console.log(`opened in ${crash.name} at line ${crash.line}`);

  const [locals] = (await client.scopesRequest({ frameId: crash.id })).body.scopes;
  const order = await child(locals.variablesReference, "order");
  assert.equal((await child(order.variablesReference, "customer")).value, "0x68");
  const { dataId } = (await client.dataBreakpointInfoRequest({ variablesReference: order.variablesReference, name: "customer" })).body;
  assert.ok((await client.setDataBreakpointsRequest({ breakpoints: [{ dataId }] })).body.breakpoints[0].verified);
  assert.equal((await stopAfter(client.reverseContinueRequest({ threadId }))).reason, "data breakpoint");
  const store = await shownFrame(threadId);
  const slot = (await client.evaluateRequest({ expression: "slot", frameId: store.id, context: "hover" })).body.result;
  console.log(`changed in ${store.name} at line ${store.line}, where slot is ${slot}`);

  let caller = store;
  while (caller.name === store.name) {
    await stopAfter(client.stepBackRequest({ threadId }));
    caller = await shownFrame(threadId);
  }
  console.log(`called by ${caller.name}, where i is ${(await client.evaluateRequest({ expression: "i", frameId: caller.id })).body.result}`);
  await client.stop();
}

main().catch(error => {
  console.error(error);
  process.exit(1);
});
