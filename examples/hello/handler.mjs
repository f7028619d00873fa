// The smallest handler: it prints each event, and refuses one that has "poison": true.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

createServer(async (request, response) => {
  const events = await json(request);
  if (events.some((event) => event.data?.poison)) {
    return response.writeHead(400).end("poison");
  }
  for (const { partitionid, sequencenumber, data, data_base64 } of events) {
    console.log(`partition ${partitionid}, event ${sequencenumber}: ${JSON.stringify(data_base64 ?? data)}`);
  }
  response.writeHead(204).end();
}).listen(Number(process.env.PORT ?? 8080), "127.0.0.1");
