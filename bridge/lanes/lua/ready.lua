-- The lanes that a worker may claim: a queue for each route, longest ready first.

local ROUTES = KEYS[3] -- list: routes that have a queue, the one served longest ago first
local BELL = KEYS[4] -- stream: gains an entry when a route gets a queue
local QUEUE = ROUTES .. ":"

local routes, queued, joining, reordered = redis.call("LRANGE", ROUTES, 0, -1), {}, {}, false
for _, route in ipairs(routes) do queued[route] = true end

-- Lua can unpack only a few thousand values at once.
local function call_with(command, key, values)
  for first = 1, #values, 2000 do
    redis.call(command, key, unpack(values, first, math.min(first + 1999, #values)))
  end
end

-- Redis may have evicted a list and kept the lanes that were on it.
local exists = {}
local function has_queue(route)
  if not queued[route] then return false end
  exists[route] = exists[route] or redis.call("EXISTS", QUEUE .. route)
  return exists[route] == 1
end

local rings, rings_unheard = false, false -- unheard: by a claim earlier in this call
local function join(route, name)
  if not queued[route] then
    routes[#routes + 1], queued[route], reordered = route, true, true
    rings, rings_unheard = true, true
  end
  joining[route] = joining[route] or {}
  table.insert(joining[route], name)
end

local function save_joining()
  for route, names in pairs(joining) do call_with("RPUSH", QUEUE .. route, names) end
  joining = {}
end

-- The route goes to the back, or leaves if that empties its queue.
local function pop(place, most)
  local route = table.remove(routes, place)
  local names = redis.call("LPOP", QUEUE .. route, most) or {}
  queued[route], reordered = redis.call("EXISTS", QUEUE .. route) == 1, true
  if queued[route] then routes[#routes + 1] = route end
  return names
end

local function save_ready()
  save_joining()
  if reordered then
    redis.call("DEL", ROUTES)
    call_with("RPUSH", ROUTES, routes)
  end
  if rings then
    redis.call("XADD", BELL, "MAXLEN", 1, "*", "", "")
    redis.call("PEXPIRE", BELL, 60000)
  end
end

local function last_ring()
  local entry = redis.call("XREVRANGE", BELL, "+", "-", "COUNT", 1)[1]
  return entry and entry[1] or "0"
end

