-- Runs ARGV[2], a JSON list of [verb, lane, token, option, route], in order. Returns JSON: a
-- result for each, and after a claim, for how many milliseconds the worker may now wait and for
-- which ring of the bell. With no ring, it is to wait them all.

local FIRST = KEYS[5] -- string: the worker that gets the next lanes, for as long as it keeps asking
-- Longer than a busy worker takes between two claims, or the load would be cut into small batches.
local FIRST_FOR_MS, ASK_AGAIN_MS = 150, 50

local function apply(verb, name, token, option, route)
  local lane = loaded[name]
  expire(lane)
  local result = verb(lane, token, option, route)
  if not lane.listed and claimable(lane) then
    lane.listed = true
    join(lane.route, name)
  end
  return result or false
end

local function find_lapsed()
  local names = redis.call("ZRANGE", EXPIRIES, "-inf", now, "BYSCORE", "LIMIT", 0, 1000)
  load(names)
  for _, name in ipairs(names) do
    -- Had LANES been evicted, nothing else would remove this entry.
    loaded[name].expiry = now
    apply(verbs.inspect, name)
  end
end

-- Returns each lane taken, with its route. Its token is the prefix and its position among them.
local function claim(prefix, offer)
  find_lapsed()
  save_joining()
  local taken, running = {}, setmetatable(offer.running, { __index = function() return 0 end })
  while #routes > 0 do
    -- The route with the fewest catches up, by its part of what is left.
    local place = 1
    for i, route in ipairs(routes) do
      if running[route] < running[routes[place]] then place = i end
    end
    local route = routes[place]
    local left = math.max(
      offer.most - #taken, math.min(offer.floor - running[route], offer.at_a_stretch - #taken))
    if left <= 0 then break end
    local names = pop(place, math.min(math.ceil(left / #routes), 1000))
    load(names)
    for _, name in ipairs(names) do
      if apply(verbs.lease, name, string.format("%s%d", prefix, #taken)) then
        taken[#taken + 1], running[route] = { name, route }, running[route] + 1
      end
    end
  end
  return taken
end

local passed_over = false

local function claim_unless_second(worker, prefix, offer)
  local first = redis.call("GET", FIRST)
  passed_over = first and first ~= worker
  if passed_over then return {} end
  local taken = claim(prefix, offer)
  if not offer.at_ease or #taken >= offer.most then
    if first then redis.call("DEL", FIRST) end
  elseif #taken > 0 then
    redis.call("SET", FIRST, worker, "PX", FIRST_FOR_MS)
  end
  return taken
end

-- Whatever is leased from here on lasts a whole lease, so no longer wait can miss an expiry.
local function what_to_wait_for()
  if passed_over then return { ASK_AGAIN_MS, false } end
  if rings_unheard then return { 0, false } end
  local expiry = redis.call("ZRANGE", EXPIRIES, 0, 0, "WITHSCORES")[2]
  return { expiry and math.min(expiry - now, lease) or lease, last_ring() }
end

local calls, names, results = cjson.decode(ARGV[2]), {}, {}
for _, call in ipairs(calls) do
  if call[1] ~= "claim" then names[#names + 1] = call[2] end
end
load(names)
for i, call in ipairs(calls) do
  if call[1] == "claim" then
    results[i], rings_unheard = claim_unless_second(unpack(call, 2)), false
  else
    results[i] = apply(verbs[call[1]], unpack(call, 2))
  end
end
save()
return cjson.encode({ results, #names < #calls and what_to_wait_for() })
