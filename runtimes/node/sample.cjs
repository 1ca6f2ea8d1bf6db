// The function that warm-up.ts loads.
module.exports = () => ({ status: 200 });
