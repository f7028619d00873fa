// Microsoft's Node client, driven by the tests: peer.cjs ACTION JSON. It prints JSON lines.
const { EventHubConsumerClient, EventHubProducerClient, earliestEventPosition } = require("@azure/event-hubs");

const [action, options] = [process.argv[2], JSON.parse(process.argv[3])];
const settings = { retryOptions: { maxRetries: 0 } };
const say = (fields) => console.log(JSON.stringify(fields));

async function send() {
  const producer = new EventHubProducerClient(process.env.HUB, options.hub, settings);
  try {
    const batch = await producer.createBatch({ partitionKey: options.key, partitionId: options.partition });
    for (const body of options.bodies) {
      const event = { body: Buffer.from(body.repeat(options.repeat ?? 1)), properties: options.properties };
      if (!batch.tryAdd(event)) throw new Error("the event is too large");
    }
    await producer.sendBatch(batch);
    say({ partitions: await producer.getPartitionIds() });
  } finally {
    await producer.close();
  }
}

// Sends what JavaScript has beside buffers.
async function odd() {
  const producer = new EventHubProducerClient(process.env.HUB, options.hub, settings);
  const properties = { none: null, list: [1, "b"], map: { a: true }, at: new Date(1000), half: "\ud800" };
  try {
    for (const event of [{ body: null }, { body: undefined }, { body: 1, properties, messageId: 7, contentType: "a/b" }]) {
      await producer.sendBatch([event]);
    }
    say({});
  } finally {
    await producer.close();
  }
}

// Ends after `count` events, or with the first error.
async function receive() {
  const consumer = new EventHubConsumerClient(options.group ?? "$Default", process.env.HUB, options.hub, settings);
  let startPosition = options.start === undefined ? earliestEventPosition : { sequenceNumber: options.start };
  if (options.time) startPosition = { enqueuedOn: new Date(options.time) };
  let left = options.count;
  try {
    await new Promise((resolve, reject) => {
      const handlers = {
        async processEvents(events, { partitionId: partition }) {
          for (const { sequenceNumber: sequence, body, partitionKey: key = null, properties = {} } of events) {
            if (left-- > 0) say({ partition, sequence, body: Buffer.from(body).toString(), key, properties });
          }
          if (left <= 0) resolve();
        },
        processError: async (error) => reject(error),
      };
      const how = { startPosition, ownerLevel: options.epoch, skipParsingBodyAsJson: true };
      consumer.subscribe(options.partition, handlers, how);
    });
  } finally {
    await consumer.close();
  }
}

({ send, odd, receive })[action]().catch((error) => say({ error: `${error.code}: ${error.message}` }));
