// A libcuda.so.1 and a CUPTI in one, built on NVIDIA's headers, whose "GPU memory" is the heap.
// Its last functions act as a library would, so that the listener is shown the real structs through the real bindings.
#include <cupti.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace {
CUpti_CallbackFunc subscriber;
std::set<std::pair<int, unsigned>> enabled;
std::map<CUdeviceptr, size_t> allocations;
std::map<CUkernel, std::string> library_images;
int contexts = 1;

// Every kernel is (pointer, int), and its handle is its name.
char function_name[] = "function", kernel_name[] = "kernel";
const CUfunction function = (CUfunction)function_name, kernel = (CUfunction)kernel_name;
const CUstream side_stream = (CUstream)0x5000, capturing_stream = (CUstream)0x6000;
struct Parameters { CUdeviceptr x; int n; } packed = {0x7f0012345600, 77};
void* pointers[] = {&packed.x, &packed.n};

struct Node { CUgraphNodeType type; std::vector<Node*> after; CUgraph child = nullptr; bool starts_early = false; };
using Graph = std::vector<Node*>;
Node fill{CU_GRAPH_NODE_TYPE_MEMSET}, first{CU_GRAPH_NODE_TYPE_KERNEL, {&fill}};
Node second{CU_GRAPH_NODE_TYPE_KERNEL, {&first}, nullptr, true}, copy{CU_GRAPH_NODE_TYPE_MEMCPY, {&second}};
Node beside{CU_GRAPH_NODE_TYPE_KERNEL, {&fill}}, on_host{CU_GRAPH_NODE_TYPE_HOST};
Graph chain = {&copy, &second, &fill, &first}, branches = {&fill, &first, &beside}, with_host = {&on_host};
Node parent{CU_GRAPH_NODE_TYPE_GRAPH, {}, (CUgraph)&chain};
Graph nested = {&parent};
const std::map<std::string, Graph*> graphs = {
    {"chain", &chain}, {"branches", &branches}, {"with_host", &with_host}, {"nested", &nested}};
CUgraphExec executable = (CUgraphExec)0x9000;

template <class Body>
void report(unsigned id, const void* parameters, Body body) {
  CUresult result = CUDA_SUCCESS;
  CUpti_CallbackData data{};
  data.functionParams = parameters;
  data.functionReturnValue = &result;
  bool is_enabled = enabled.count({CUPTI_CB_DOMAIN_DRIVER_API, id});
  data.callbackSite = CUPTI_API_ENTER;
  if (is_enabled) subscriber(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  body();
  data.callbackSite = CUPTI_API_EXIT;
  if (is_enabled) subscriber(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
}
#define CALL_DOING(name, body, ...) \
  { name##_params given{__VA_ARGS__}; report(CUPTI_DRIVER_TRACE_CBID_##name, &given, [&] { body; }); }
#define CALL(name, ...) CALL_DOING(name, , __VA_ARGS__)

void report_module(const char* image, size_t size) {
  CUpti_ModuleResourceData module{1, size, image};
  CUpti_ResourceData data{};
  data.resourceDescriptor = &module;
  if (enabled.count({CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED}))
    subscriber(nullptr, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED, &data);
}

CUresult parameter_info(size_t index, size_t* offset, size_t* size) {
  *offset = 8 * index, *size = index ? 4 : 8;
  return index < 2 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
}  // namespace

extern "C" {
CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc callback, void*) {
  if (subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  subscriber = callback;
  return CUPTI_SUCCESS;
}
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) { return CUPTI_SUCCESS; }
CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  on ? (void)enabled.insert({domain, id}) : (void)enabled.erase({domain, id});
  return CUPTI_SUCCESS;
}

CUresult cuGetProcAddress(const char* name, void** found, int, cuuint64_t, CUdriverProcAddressQueryResult*) {
  void* self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  for (const char* version : {"_v4", "_v2", ""})
    if ((*found = dlsym(self, (std::string(name) + version).c_str()))) break;
  return CUDA_SUCCESS;
}
CUresult cuFuncGetName(const char** name, CUfunction f) {
  *name = (char*)f;
  return f == kernel ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
}
CUresult cuKernelGetName(const char** name, CUkernel k) { return *name = (char*)k, CUDA_SUCCESS; }
CUresult cuFuncGetParamInfo(CUfunction f, size_t index, size_t* offset, size_t* size) {
  return f == kernel ? CUDA_ERROR_INVALID_HANDLE : parameter_info(index, offset, size);
}
CUresult cuKernelGetParamInfo(CUkernel, size_t index, size_t* offset, size_t* size) {
  return parameter_info(index, offset, size);
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status = stream == capturing_stream ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}
CUresult cuCtxGetDevice(CUdevice* device) { return *device = 0, CUDA_SUCCESS; }
CUresult cuCtxCreate(CUcontext*, CUctxCreateParams*, unsigned, CUdevice) { return contexts++, CUDA_SUCCESS; }
CUresult cuCtxDestroy(CUcontext) { return contexts--, CUDA_SUCCESS; }
CUresult cuKernelGetFunction(CUfunction* f, CUkernel k) {
  const std::string& image = library_images.at(k);
  *f = (CUfunction)strdup((char*)k);
  CALL_DOING(cuKernelGetFunction, if (contexts > 1) report_module(image.data(), image.size()), f, k)
  return CUDA_SUCCESS;
}
CUresult cuCtxSynchronize() { return CUDA_SUCCESS; }
CUresult cuMemcpy(CUdeviceptr target, CUdeviceptr source, size_t size) {
  CALL_DOING(cuMemcpy, memcpy((void*)target, (void*)source, size), target, source, size);
  return CUDA_SUCCESS;
}
CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  for (auto [start, length] : allocations)
    if (start <= address && address < start + length) return *base = start, *size = length, CUDA_SUCCESS;
  return CUDA_ERROR_NOT_FOUND;
}
CUresult cuPointerGetAttribute(void* value, CUpointer_attribute, CUdeviceptr address) {
  CUdeviceptr base;
  size_t size;
  *(unsigned*)value = CU_MEMORYTYPE_DEVICE;
  return cuMemGetAddressRange(&base, &size, address) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  *count = ((Graph*)graph)->size();
  if (nodes) memcpy(nodes, ((Graph*)graph)->data(), *count * sizeof *nodes);
  return CUDA_SUCCESS;
}
CUresult cuGraphNodeGetDependencies(CUgraphNode handle, CUgraphNode* nodes, CUgraphEdgeData* edges, size_t* count) {
  Node* node = (Node*)handle;
  *count = node->after.size();
  if (nodes && *count) nodes[0] = (CUgraphNode)node->after[0], edges[0].type = node->starts_early;
  return CUDA_SUCCESS;
}
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) { return *type = ((Node*)node)->type, CUDA_SUCCESS; }
CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph* graph) {
  return *graph = ((Node*)node)->child, CUDA_SUCCESS;
}
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* out) {
  *out = {function, (Node*)node == &first ? 1u : 2u, 1, 1, 32, 1, 1, 0, pointers};
  return CUDA_SUCCESS;
}
CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID id, CUkernelNodeAttrValue* value) {
  *value = {};
  if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION && (Node*)node == &second) value->clusterDim = {2, 1, 1};
  return CUDA_SUCCESS;
}
CUresult cuGraphMemsetNodeGetParams(CUgraphNode, CUDA_MEMSET_NODE_PARAMS* out) {
  return *out = {0x1000, 0, 0xabcd, 2, 10, 1}, CUDA_SUCCESS;
}
CUresult cuGraphMemcpyNodeGetParams(CUgraphNode, CUDA_MEMCPY3D* out) {
  *out = {};
  out->srcMemoryType = CU_MEMORYTYPE_HOST, out->srcHost = (void*)0x2000, out->srcXInBytes = 4;
  out->dstMemoryType = CU_MEMORYTYPE_DEVICE, out->dstDevice = 0x3000;
  out->WidthInBytes = 64, out->Height = out->Depth = 1;
  return CUDA_SUCCESS;
}

void launch() { CALL(cuLaunchKernel, function, 1, 2, 3, 4, 5, 6, 1024, side_stream, pointers) }
void launch_kernel_handle() { CALL(cuLaunchKernel_ptsz, kernel, 1, 2, 3, 4, 5, 6, 1024, CU_STREAM_PER_THREAD, pointers) }
void launch_cooperative() { CALL(cuLaunchCooperativeKernel, function, 1, 2, 3, 4, 5, 6, 1024, nullptr, pointers) }
void launch_into_graph() { CALL(cuLaunchKernel, function, 1, 2, 3, 4, 5, 6, 1024, capturing_stream, pointers) }
void launch_packed() {
  size_t size = sizeof packed;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_END};
  CALL(cuLaunchKernel, function, 1, 2, 3, 4, 5, 6, 1024, nullptr, nullptr, extra)
}
void launch_with_attributes(unsigned count) {
  CUlaunchAttribute all[4] = {{CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION}, {CU_LAUNCH_ATTRIBUTE_PRIORITY},
                                {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION},
                                {CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW}};
  all[0].value.clusterDim = {1, 2, 1};
  all[2].value.programmaticStreamSerializationAllowed = 1;
  CUlaunchConfig config{1, 2, 3, 4, 5, 6, 1024, side_stream, count ? all : nullptr, count};
  CALL(cuLaunchKernelEx, &config, function, pointers)
}
void fill_and_copy() {
  CALL(cuMemsetD8Async, 0x1000, 0xab, 10)
  CALL(cuMemsetD16_v2, 0x1000, 0xabcd, 10)
  CALL(cuMemsetD32Async_ptsz, 0x1000, 0xabcdef01, 10)
  CALL(cuMemcpyHtoDAsync_v2, 0x3000, (void*)0x2000, 64)
  CALL(cuMemcpyDtoH_v2_ptds, (void*)0x3000, 0x2000, 64)
  CALL(cuMemcpyAsync, 0x3000, 0x2000, 64)
  CALL(cuMemcpy2DAsync_v2, nullptr)
}
CUdeviceptr allocate(size_t size) {
  CUdeviceptr address = 0;
  CALL_DOING(cuMemAlloc_v2, allocations[address = (CUdeviceptr)calloc(size, 1)] = size, &address, size)
  return address;
}
void release(CUdeviceptr address) { CALL_DOING(cuMemFree_v2, allocations.erase(address), address) }
void map_and_unmap() {
  CALL(cuMemMap, 0x3000, 64, 0, 0, 0)
  CALL(cuMemUnmap, 0x3000, 64)
  CALL(cuLaunchHostFunc, nullptr, nullptr, nullptr)
}
void launch_on(CUfunction f, CUdeviceptr x) {
  void* own[] = {&x, &packed.n};
  CALL_DOING(cuLaunchKernel, *(int*)x += 1, f, 1, 1, 1, 1, 1, 1, 0, nullptr, own)
}
// The module may load only when a function is asked of it.
CUfunction load(const char* image, size_t size, const char* name, bool is_lazy) {
  CUmodule module;
  CUfunction f;
  CALL_DOING(cuModuleLoadData, module = (CUmodule)malloc(1); if (!is_lazy) report_module(image, size), &module, image)
  CALL_DOING(cuModuleGetFunction, f = (CUfunction)strdup(name); if (is_lazy) report_module(image, size), &f, module, name)
  return f;
}
// As CUDA's runtime does it: the module loads within the first launch.
CUkernel load_and_launch(const char* image, size_t size, const char* name) {
  CUlibrary library;
  CUkernel k;
  CALL_DOING(cuLibraryLoadData, library = (CUlibrary)malloc(1), &library, image)
  CALL_DOING(cuLibraryGetKernel, k = (CUkernel)strdup(name), &k, library, name)
  CALL_DOING(cuLaunchKernel, report_module(image, size), (CUfunction)k, 1, 1, 1, 1, 1, 1, 0, nullptr, pointers)
  library_images[k] = std::string(image, size);
  return k;
}
int count_contexts() { return contexts; }
void instantiate(const char* name) { CALL(cuGraphInstantiateWithFlags, &executable, (CUgraph)graphs.at(name)) }
void set_first_kernel() {
  CUDA_KERNEL_NODE_PARAMS other{nullptr, 9, 1, 1, 32, 1, 1, 0, pointers, nullptr, (CUkernel)kernel};
  CALL(cuGraphExecKernelNodeSetParams_v2, executable, (CUgraphNode)&first, &other)
}
void disable_node() { CALL(cuGraphNodeSetEnabled, executable, (CUgraphNode)&first, 0) }
void destroy_graph() { CALL(cuGraphExecDestroy, executable) }
void launch_graph() { CALL(cuGraphLaunch, executable, side_stream) }
}
