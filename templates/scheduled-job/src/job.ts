export default {
  // The timer calls this function. It has no route, so the public cannot call it.
  fetch(request: Request): Response {
    // A run can start late, so use the scheduled time to decide which period it covers.
    const scheduledTime = request.headers.get("X-Cladding-Scheduled-Time") ?? new Date().toISOString();

    // Do the work here, and make this function async to await it. If it throws, the run is not retried.
    console.log(`Running the job for ${scheduledTime}.`);
    return new Response("Done.\n");
  },
};
