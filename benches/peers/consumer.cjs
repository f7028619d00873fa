// The benchmark's job on Microsoft's Node client: read, post in batches of 100, checkpoint every five seconds.
const http = require("node:http");
const { EventHubConsumerClient, earliestEventPosition } = require("@azure/event-hubs");
const { BlobCheckpointStore } = require("@azure/eventhubs-checkpointstore-blob");
const { ContainerClient } = require("@azure/storage-blob");

const { HUB, STORAGE, CONTAINER, HANDLER, PREFETCH } = process.env;
const agent = new http.Agent({ keepAlive: true });
const checkpointed = new Map();

function post(body) {
  return new Promise((resolve, reject) => {
    const headers = { "content-type": "application/cloudevents-batch+json" };
    const request = http.request(HANDLER, { method: "POST", agent, headers }, (answer) => {
      answer.resume().on("end", () => (answer.statusCode < 300 ? resolve() : reject(new Error(answer.statusMessage))));
    });
    request.on("error", reject).end(body);
  });
}

async function processEvents(events, context) {
  if (events.length === 0) return;
  const { partitionId } = context;
  const batch = events.map((event) => ({
    specversion: "1.0",
    id: `${partitionId}-${event.sequenceNumber}`,
    source: "orders",
    type: "order",
    enqueuedtime: event.enqueuedTimeUtc,
    data: event.body,
  }));
  await post(JSON.stringify(batch));
  if (Date.now() - (checkpointed.get(partitionId) ?? 0) >= 5000) {
    checkpointed.set(partitionId, Date.now());
    await context.updateCheckpoint(events.at(-1));
  }
}

const store = new BlobCheckpointStore(new ContainerClient(STORAGE, CONTAINER));
const options = { loadBalancingOptions: { strategy: "greedy" } };
new EventHubConsumerClient("$Default", HUB, "orders", store, options).subscribe(
  { processEvents, processError: async (error) => console.error(error) },
  { startPosition: earliestEventPosition, maxBatchSize: 100, maxWaitTimeInSeconds: 1, prefetchCount: Number(PREFETCH) },
);
