/* Every form of mark and range, through NVIDIA's own NVTX headers. Each is named after its form. */
#include <nvtx3/nvToolsExt.h>

static nvtxEventAttributes_t event(int type, const void *message)
{
    return (nvtxEventAttributes_t){.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = type,
                                   .message.ascii = message};
}

int main(void)
{
    nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
    nvtxEventAttributes_t ascii = event(NVTX_MESSAGE_TYPE_ASCII, "event"),
                          wide = event(NVTX_MESSAGE_TYPE_UNICODE, L"domain"),
                          registered = event(NVTX_MESSAGE_TYPE_REGISTERED,
                                             nvtxDomainRegisterStringA(domain, "registered"));
    nvtxMarkA("ascii");
    nvtxMarkW(L"wide");
    nvtxMarkEx(&ascii);
    nvtxDomainMarkEx(domain, &wide);
    nvtxRangeEnd(nvtxRangeStartA("ascii"));
    nvtxRangeEnd(nvtxRangeStartW(L"wide"));
    nvtxRangeEnd(nvtxRangeStartEx(&ascii));
    nvtxDomainRangeEnd(domain, nvtxDomainRangeStartEx(domain, &registered));
    int depths = nvtxRangePushA("ascii");
    depths += nvtxRangePushW(L"wide");
    depths += nvtxRangePushEx(&ascii);
    depths += nvtxDomainRangePushEx(domain, &registered);
    depths -= nvtxDomainRangePop(domain);
    for (int i = 0; i < 3; i++)
        depths -= nvtxRangePop();
    nvtxDomainDestroy(domain);
    return depths;
}
