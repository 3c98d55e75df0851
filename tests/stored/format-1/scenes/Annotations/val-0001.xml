<annotation>
  <object>
    <type>robndbox</type>
    <name>transformer</name>
    <robndbox><cx>58.615</cx><cy>67.655</cy><w>41.599</w><h>29.714</h><angle>1.20068</angle></robndbox>
  </object>
</annotation>
