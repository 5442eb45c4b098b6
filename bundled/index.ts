import { defineConfig } from "../sdk/index.ts";
import { analystConfig } from "./analyst/index.ts";
import { cityConfig } from "./city/index.ts";
import { customerServiceConfig } from "./customer-service/index.ts";
import { echoConfig } from "./echo/index.ts";
import { routerConfig } from "./router/index.ts";
import { travelConfig } from "./travel/index.ts";
import { weatherConfig } from "./weather/index.ts";

export { analyst, analystConfig } from "./analyst/index.ts";
export { chartGenerator } from "./analyst/tools/chart.ts";
export { dataCleaner } from "./analyst/tools/data-cleaner.ts";
export { fileSystem } from "./analyst/tools/files.ts";
export { httpRequest } from "./analyst/tools/http-request.ts";
export { knowledgeSearch } from "./analyst/tools/knowledge.ts";
export { pythonSandbox } from "./analyst/tools/python.ts";
export { sqlChange } from "./analyst/tools/sql/change.ts";
export { sqlQuery } from "./analyst/tools/sql/query.ts";
export { webSearch } from "./analyst/tools/web-search.ts";

export { city, cityConfig } from "./city/index.ts";
export { poi } from "./city/poi.ts";
export { time } from "./city/time.ts";

export { customerData } from "./customer-service/index.ts";
export { getCustomer, listCustomers, updateCustomer } from "./customer-service/customer-tools.ts";
export { customerServiceConfig } from "./customer-service/index.ts";
export { support } from "./customer-service/index.ts";
export { createTicket, getCustomerHistory, listTickets } from "./customer-service/ticket-tools.ts";

export { echo, echoConfig } from "./echo/index.ts";
export { router, routerConfig } from "./router/index.ts";

export { cancelBooking } from "./travel/bookings.ts";
export { bookFlight, searchFlights } from "./travel/flight-tools.ts";
export { bookHotel, searchHotels } from "./travel/hotel-tools.ts";
export { flights, hotels, travel, travelConfig } from "./travel/index.ts";

export { weather, weatherConfig } from "./weather/index.ts";
export { currentWeather, queryWeather } from "./weather/tools.ts";

/** The fleet that runs when there is no `taskfleet.config.ts`. */
export const bundledConfig = defineConfig({
  include: [routerConfig, customerServiceConfig, weatherConfig, cityConfig, travelConfig, analystConfig, echoConfig],
});
